"""Opening a saved fit."""

import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any, cast

from bayescdm.io.editing import insert_additions
from bayescdm.io.netcdf import load_fit
from bayescdm.models import DiagnosticModel
from bayescdm.results.mode import Mode
from bayescdm.results.posterior import Posterior

_FIT_TYPES: dict[str, Callable[[Any], Posterior | Mode]] = {"posterior": Posterior, "mode": Mode}


def load(path: str | os.PathLike[str]) -> Posterior | Mode:
    """Open a fit that this or any earlier release saved. Nothing in the file is executed.

    Parameters
    ----------
    path : str or path
        A file that `Fit.save` wrote.

    Returns
    -------
    Posterior or Mode
        The fit.

    Examples
    --------
    >>> import bayescdm as cdm
    >>> cdm.DINA(cdm.datasets.ecpe()).find_mode(random_seed=1).save("mode.nc")
    >>> cdm.load("mode.nc").n_parameters
    63
    """
    estimates, added_groups = load_fit(path)
    estimates = replace(estimates, model=DiagnosticModel(estimates.model.spec, estimates.model.data))
    fit = _FIT_TYPES[estimates.kind](estimates)
    if added_groups:
        insert_additions(cast(Posterior, fit).idata, added_groups)
    return fit
