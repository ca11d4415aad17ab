"""From polygons to masks and back, and from smoothed drawings to crisp ones."""
