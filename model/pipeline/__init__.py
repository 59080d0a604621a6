"""Faster R-CNN's steps between the dense stages, and the one function that chains them."""
