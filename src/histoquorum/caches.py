"""Where results that can be computed again are kept."""

import os
from pathlib import Path

from platformdirs import user_cache_path

CACHE_VARIABLE = "HISTOQUORUM_CACHE"


def cache_folder() -> Path:
    return Path(os.environ.get(CACHE_VARIABLE) or user_cache_path("histoquorum"))
