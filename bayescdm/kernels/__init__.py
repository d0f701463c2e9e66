"""Numba kernels: arrays in and arrays out, with no pandas, PyMC or labels.

Array shapes use these symbols: N persons, P distinct response patterns, S steps, G latent groups over all
steps, K attributes, R required attributes of a step at most, C latent classes (attribute profiles or
quadrature nodes) and U class priors. An outcome is 1 (success), 0 (failure) or -1 (missing), and an axis of
length 2 in an array of counts is indexed by outcome. The prefix ``d_`` marks the gradient of a log density.
"""
