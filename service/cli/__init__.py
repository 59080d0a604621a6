"""The `frcnn` command. Each function here is a subcommand, and its docstring is its help."""
