"""The comparison with other libraries and with the goals: ``python -m benchmarks.compare``."""
