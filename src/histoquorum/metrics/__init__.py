"""Scores from confusion matrices, and Gleason grading."""
