"""The vector language in which the kernels are written: blocks of SIMD registers and pointers, as Numba values."""
