"""Every command and public function beside a peer or a floor, at three sizes, on simulated data.

python benchmarks/everything [arrays] [studies] [ratings] [networks] [classifiers]
"""

import sys
import tempfile
from importlib import import_module
from pathlib import Path

from timing import HEADER

PARTS = ("arrays", "studies", "ratings", "networks", "classifiers")

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(PARTS):
        sys.exit(f"{min(unknown)} is not one of: {', '.join(PARTS)}.")
    for part in sys.argv[1:] or PARTS:
        module = import_module(part)
        print(f"\n{module.__doc__}\n\n{HEADER}", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            module.measure(Path(folder))
