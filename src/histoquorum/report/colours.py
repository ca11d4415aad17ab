"""The colours in which a study's report shows its classes."""

from histoquorum.io.classes import GLEASON, ClassSet, Colour, default_colour

_SAFE_DEFAULTS = 7  # past Okabe and Ito's colours, no palette suits every reader
_SAFE_PALETTES = [
    {default_colour(index) for index in range(_SAFE_DEFAULTS)},
    {each.colour for each in GLEASON.classes},
]
_BACKGROUND = GLEASON.classes[0].colour


def safe_colours(classes: ClassSet) -> list[Colour]:
    """The classes' own colours if colour-blind readers can tell them apart, and otherwise ours."""
    own = [each.colour for each in classes.classes]
    if len(set(own)) == len(own) and any(set(own) <= palette for palette in _SAFE_PALETTES):
        return own
    fresh = map(default_colour, range(len(own)))
    return [_BACKGROUND if each.background else next(fresh) for each in classes.classes]


def tint_colours(classes: ClassSet) -> list[Colour]:
    """The classes' own colours, unless one is black, white or grey and would not show on tissue."""
    grey = any(len(set(each.colour)) == 1 and not each.background for each in classes.classes)
    return safe_colours(classes) if grey else [each.colour for each in classes.classes]
