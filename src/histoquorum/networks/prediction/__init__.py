"""Running a trained network over an image in tiles, with torch or without it."""
