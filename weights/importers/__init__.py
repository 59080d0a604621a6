"""One importer for each family of checkpoints. Each works out the architecture from the tensors."""
