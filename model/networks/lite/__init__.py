"""The parts that only the built-in model, `resnet50-lite`, has."""
