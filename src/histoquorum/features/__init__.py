"""Pictures to vectors: colour, SIFT, visual words and pretrained encoders."""
