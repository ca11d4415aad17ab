"""Simulated Gleason-style studies with a known truth. Arrays only: nothing here is tissue."""
