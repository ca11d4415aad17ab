"""Feature names as users type them, such as `paper+dinov2`."""

from histoquorum.errors import InputError

PAPER = "paper"
WORDS = "bow"
TUNED = "tuned"  # a classifier's own encoder, which its file holds
DINOV2 = "vit_small_patch14_dinov2.lvd142m"
_ALIASES = {"dinov2": DINOV2}


def split_features(features: str) -> list[str]:
    """The distinct names in a `+`-joined list, in order."""
    names = [name.strip() for name in features.split("+")]
    if not all(names):
        raise InputError(f"{features!r} is not a list of features. Write, say, paper+dinov2.")
    own = {PAPER, WORDS, TUNED, *_ALIASES}
    return list(dict.fromkeys(name.lower() if name.lower() in own else name for name in names))


def encoder_source(name: str) -> tuple[str, str | None]:
    """The timm architecture and the file of weights, if any, that `NAME` or `NAME=FILE` means."""
    architecture, _, weights = name.partition("=")
    return timm_name(architecture), weights or None


def timm_name(name: str) -> str:
    return _ALIASES.get(name.lower(), name)
