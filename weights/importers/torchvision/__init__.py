"""torchvision's Faster R-CNN, from a state dictionary, a whole pickle or a live module."""
