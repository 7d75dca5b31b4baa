"""The two implementations of `fastgmm.core.backend.Backend`: compiled kernels, and plain NumPy."""
