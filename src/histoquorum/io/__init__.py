"""Reading and writing studies, masks, images and tables."""
