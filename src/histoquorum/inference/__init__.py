"""Networks as ONNX graphs: made from torch, and run on a CPU without it."""
