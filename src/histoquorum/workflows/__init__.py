"""One module per command: read, compute, write."""
