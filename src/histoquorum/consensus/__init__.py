"""The vote table and everything computed on it. Arrays in, values out."""
