"""Checks of a design and of a fit: a module per check, listed in ``registry``."""
