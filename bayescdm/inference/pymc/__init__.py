"""The PyMC model, and NUTS on it. Importing ``build`` or ``graphs`` imports PyMC."""
