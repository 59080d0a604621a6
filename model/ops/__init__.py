"""Tensor operations on boxes and maps. None has parameters or knows a network."""
