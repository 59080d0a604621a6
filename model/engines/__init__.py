"""Engines run a network's two dense stages. Box arithmetic stays outside them, in float32."""
