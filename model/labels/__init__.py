"""Class names, and the files in which other tools keep them."""
