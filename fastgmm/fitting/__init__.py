"""Algorithms that put passes over the data together with M-steps: starts, the EM loop, and uses of a model."""
