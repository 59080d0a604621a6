"""Measurements. Each module that ends in `main()` runs as `python -m benchmarks.<name>`."""
