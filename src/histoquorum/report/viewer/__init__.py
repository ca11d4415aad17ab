"""What the viewer of `fuse`, `audit`, `evaluate` and `predict` loads."""
