"""Explicit SIMD vectors. They run and compile faster than auto-vectorized loops with short trip counts."""
