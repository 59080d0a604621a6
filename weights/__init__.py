"""Getting a `Model`: the catalogue, downloads, our model file, and other frameworks' files."""
