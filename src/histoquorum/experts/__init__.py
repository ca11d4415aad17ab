"""Gaussian-process experts (Zhang, Lin, Lai and Lin 2017) and the paper's baselines."""
