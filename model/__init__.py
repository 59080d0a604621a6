"""Faster R-CNN: the pipeline, its networks, the engines that run them, and training.

Tensor docstrings use these letters:

    B     images in a batch          A  anchors per cell
    P, Q  image height and width     R  regions (proposals)
    M, N  input height and width     K  class slots, background aside
    H, W  a map's height and width   D  detections
    C     channels                   S  side of a pooled region

Boxes are float32 `(xmin, ymin, xmax, ymax)`, in one of two frames: *image* pixels (P×Q, upright)
or *input* pixels (M×N, as the network sees it). Only `transform` converts between them.
"""
