"""Bayesian cognitive diagnosis: who has mastered what, whether the model fits, and which model to trust.

>>> import bayescdm as cdm
>>> fit = cdm.DINA(cdm.datasets.ecpe()).sample(random_seed=1)
>>> fit.converged
True
"""

import lazy_loader

__version__ = "0.1.0"

# The stub file lists the exports. Each is imported on first use, so that `--help` loads no large library.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
