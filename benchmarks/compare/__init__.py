"""The comparison with other libraries and with its own recorded floors: ``python -m benchmarks.compare``."""
