"""All the parameters. There is no batch norm here: importers fold it into the convolutions."""
