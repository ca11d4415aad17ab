"""`review`: the viewer from a local server, with whole slides and decisions saved at once."""
