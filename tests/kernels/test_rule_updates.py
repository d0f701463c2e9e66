import numpy as np
from numpy.testing import assert_array_equal

import bayescdm as cdm


def test_rule_averaging_leaves_the_models_layout_unchanged_and_samples_the_prior_without_data():
    data = cdm.Assessment([[np.nan, np.nan]], np.ones((2, 2)))
    model = cdm.GDINA(data, {"I1": "acdm", "I2": {"gdina", "dina", "llm"}}, structure="saturated")
    table = model.sample(2000, random_seed=1).rule_probabilities()
    assert np.abs(table["probability"] - 1 / 3).max() < 0.04
    expected = model.measurement.build_layout(["acdm", "gdina"])
    for array, expected_array in zip(model.measurement.layout[:-1], expected[:-1], strict=True):
        assert_array_equal(array, expected_array)
