"""Panels whose profiles are thresholded normals, which no transition model describes exactly."""

from typing import NamedTuple

import numpy as np
import pandas as pd

import bayescdm as cdm

Q = pd.DataFrame(
    np.tile(
        [[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0], [1, 0, 1], [0, 1, 1], [1, 0, 0], [0, 1, 0], [0, 0, 1]],
        (2, 1),
    ),
    [f"I{number}" for number in range(1, 19)],
    ["add", "carry", "borrow"],
)
EFFECT = np.array([0.5, 0.25, 0.0])  # of the treatment, on the probit of learning


class Panel(NamedTuple):
    responses: pd.DataFrame
    profiles: np.ndarray  # (occasions, persons, attributes)
    is_treated: np.ndarray


def draw_profiles(n_persons, rng):
    """Nobody forgets, and able persons learn more."""
    ability, is_treated = rng.normal(size=(n_persons, 1)), np.arange(n_persons) % 2 == 1
    first = 0.7 * ability + 0.7 * rng.normal(size=(n_persons, 3)) > [0.0, 0.3, 0.6]
    learning = 0.4 * ability + 0.9 * rng.normal(size=(n_persons, 3)) + is_treated[:, None] * EFFECT > 0.3
    return np.array([first, first | learning]), is_treated


def compute_true_learning():
    """Return the rates of everyone, and the difference between the treated and the others."""
    (first, second), is_treated = draw_profiles(2_000_000, np.random.default_rng(0))
    rates = [
        (second & ~first)[mask].sum(axis=0) / (~first)[mask].sum(axis=0)
        for mask in (slice(None), is_treated, ~is_treated)
    ]
    return rates[0], rates[1] - rates[2]


def simulate_panel(n_persons, seed, dropout=0.0):
    """Those with a low first score drop out twice as often as the others."""
    rng = np.random.default_rng(seed)
    profiles, is_treated = draw_profiles(n_persons, rng)
    is_capable = (profiles[:, :, None] >= Q.to_numpy(bool)).all(axis=3)
    scores = 1 * (rng.random(is_capable.shape) < np.where(is_capable, 0.85, 0.2))
    is_low = pd.Series(scores[0].sum(axis=1)).rank(method="first") <= n_persons / 2
    has_stayed = rng.random(n_persons) >= dropout * np.where(is_low, 4 / 3, 2 / 3)
    columns = {
        "id": np.arange(n_persons),
        "arm": np.where(is_treated, "treated", "control"),
        "age": rng.normal(size=n_persons),
    }
    first, second = (
        pd.DataFrame(x, columns=Q.index).assign(**columns, wave=wave)
        for x, wave in zip(scores, ("pre", "post"), strict=True)
    )
    return Panel(pd.concat([second[has_stayed], first], ignore_index=True), profiles, is_treated)


def read_panel(responses):
    return cdm.Assessment(responses, Q, occasion="wave")
