"""Defaults that the commands share with the functions. Light to import, for the sake of help."""

BALANCE_WEIGHT = 5.0  # C in Eq. 13 of the DSF paper
OVERLAP = 0.25  # of neighbouring tiles
