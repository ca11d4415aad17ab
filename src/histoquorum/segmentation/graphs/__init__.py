"""Giving a model the ONNX graph with which a CPU predicts fast, and without torch."""
