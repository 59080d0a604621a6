"""`python -m frcnn`."""

from frcnn.service.cli.main import main

main()
