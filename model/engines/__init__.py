"""Engines run a model's chain on some hardware. Box arithmetic always stays in float32."""
