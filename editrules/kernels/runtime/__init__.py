"""Compilation, SIMD vectors and random numbers. The only package that imports numba or llvmlite."""
