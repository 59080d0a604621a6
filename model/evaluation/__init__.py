"""Scoring a detector on labelled data."""
