"""`export`: a segmenter or a classifier, in formats that other tools load."""
