"""The files of ``bayescdm fit`` that describe change between occasions."""

from collections.abc import Callable

import pandas as pd

import bayescdm as cdm
from bayescdm.spec.model import Model


def list_files(model: Model) -> dict[str, bool]:
    """Map each file to whether this run writes it."""
    has_occasions, has_transitions = bool(model.data.occasions), "learning" in model.spec.parameters
    return {
        "growth.csv": has_occasions,
        "learning.csv": has_occasions,
        "transitions.csv": has_transitions,
        "growth_contrasts.csv": has_occasions and bool(model.structural.get_predictors().columns),
    }


def tabulate_files(fit: cdm.Fit) -> dict[str, Callable[[], pd.DataFrame]]:
    """Map each file to the function that computes its table."""

    def tabulate_contrasts() -> pd.DataFrame:
        kinds = [
            "growth",
            *(kind for kind in ("learning", "forgetting") if kind in fit.model.spec.parameters),
        ]
        return pd.concat([fit.contrasts(of=kind).assign(kind=kind) for kind in kinds], ignore_index=True)

    return {
        "growth.csv": fit.growth,
        "learning.csv": fit.learning,
        "transitions.csv": fit.transitions,
        "growth_contrasts.csv": tabulate_contrasts,
    }
