"""Engines run a network's two dense stages. Box arithmetic always stays in float32."""
