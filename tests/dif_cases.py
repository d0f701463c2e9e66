"""Simulated subgroups for the tests of DIF."""

import numpy as np
import pandas as pd

import bayescdm as cdm

PLANTED_ITEMS = ["I3", "I8", "I13", "I18", "I23"]  # of the data set "dif"


def simulate_subgroups(q, sizes, seed, *, is_additive=False, shifts=None, **keywords):
    """Threshold correlated normals, whose mean falls from 0.4 in the first subgroup to -0.4 in the last.

    ``shifts`` maps a step's index to the change of its success probabilities in the last subgroup.
    """
    rng, subgroup = np.random.default_rng(seed), np.repeat(np.arange(len(sizes)), sizes)
    noise = rng.normal(size=(len(subgroup), 1)) + rng.normal(size=(len(subgroup), len(q.attributes)))
    is_mastered = noise / np.sqrt(2) + np.linspace(0.4, -0.4, len(sizes))[subgroup, None] > 0
    fraction = is_mastered @ q.required.T.astype(float) / q.required.sum(axis=1)
    guess, slip = rng.uniform(0.1, 0.25, (2, len(q.required)))
    success = guess + (1 - slip - guess) * (fraction if is_additive else fraction == 1)
    for step, shift in (shifts or {}).items():
        success[subgroup == subgroup[-1], step] += shift
    is_passed = rng.random(success.shape) < success
    scores = [is_passed[:, q.step_item == item].cumprod(axis=1).sum(axis=1) for item in range(len(q.items))]
    columns = pd.DataFrame({"region": np.array(["north", "south", "west"])[subgroup]})
    return cdm.Assessment.from_scores(np.column_stack(scores), q, person_data=columns, **keywords)
