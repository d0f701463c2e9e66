"""Numerical tolerances that several modules share."""

# Guards a division or a logarithm. It is near the smallest normal float64, and its reciprocal is finite.
TINY = 1e-300

# The minimum distance of a probability from 0 and 1, so that its logit and log(1 - p) stay accurate.
PROBABILITY_EPSILON = 1e-12

# The relative error of a few float64 operations: a smaller difference is indistinguishable from 0.
ROUNDING_ERROR = 1e-15

# A running product cannot underflow while it is at least MIN_PRODUCT and each factor at least MIN_FACTOR.
MIN_PRODUCT, MIN_FACTOR = 1e-200, 1e-100
