"""Training and evaluation. Nothing here is imported while serving."""
