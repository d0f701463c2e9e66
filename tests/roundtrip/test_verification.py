"""Which traces `from_idata` accepts."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import bayescdm as cdm
from bayescdm.inference.pymc.build import BUILD_ID


@pytest.fixture(scope="module")
def model(small_data):
    return cdm.DINA(small_data, structure="saturated")


@pytest.fixture(scope="module")
def trace(model, sample_trace):
    built = model.build()
    yield sample_trace(built)
    del built  # until here it is in use, however many models other tests build


@pytest.fixture(scope="module")
def sample_metropolis(sample_trace):
    return lambda built: sample_trace(built, create_step=pm.Metropolis)


def drop_groups(idata):
    """Keep what ``nutpie.sample`` returns, which does not identify the build."""
    assert BUILD_ID in idata.constant_data
    return idata.drop_nodes(["constant_data", "observed_data"])


def test_a_builtin_trace_gives_a_builtin_fit(model, trace, import_trace):
    for idata in trace, drop_groups(trace):
        fit = import_trace(model, idata)
        assert fit.model is model
        np.testing.assert_allclose(fit.items()["slip"], trace.posterior["slip"].mean(["chain", "draw"]))


@pytest.mark.slow
def test_persons_with_compound_ids_round_trip(small_data, sample_metropolis, import_trace):
    persons = pd.MultiIndex.from_product([range(20), ["a", "b"]])
    model = cdm.DINA(change_data(small_data, persons=persons), structure="saturated")
    assert import_trace(model, sample_metropolis(model.build())).persons().index.equals(persons)


def change_data(data, scores=None, persons=None, q=None, weights=None):
    return cdm.Assessment.from_scores(
        data.scores if scores is None else scores,
        q or data.q,
        data.persons if persons is None else persons,
        weights,
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: change_data(data, np.abs(data.scores)), "other responses"),
        (lambda data: change_data(data, data.scores[::-1], data.persons[::-1]), "persons in another order"),
        (lambda data: change_data(data, data.scores[1:], data.persons[1:]), "other persons"),
        (lambda data: change_data(data, weights=np.arange(1, 41)), "other weights"),
        (lambda data: cdm.Assessment(data.responses, data.q.required[:, ::-1] * 1), "another Q-matrix"),
    ],
)
def test_other_data_are_refused(model, trace, change, message):
    with pytest.raises(cdm.InputError, match=message):
        cdm.Posterior.from_idata(cdm.DINA(change(model.data), structure="saturated"), trace)


def test_the_log_density_alone_detects_another_q_matrix(model, trace):
    data = cdm.Assessment(model.data.responses, model.q.required[:, ::-1] * 1)
    with pytest.raises(cdm.InputError, match="does not match any build"):
        cdm.Posterior.from_idata(cdm.DINA(data, structure="saturated"), drop_groups(trace))


def test_edited_draws_are_refused(model, trace):
    edited = trace.copy(deep=True)
    edited.posterior["guess"] = edited.posterior["guess"] / 2
    with pytest.raises(cdm.InputError, match="changed after sampling"):
        cdm.Posterior.from_idata(model, edited)


def temper_likelihood(built, power=0.5):
    pm.Potential(
        "tempering", (power - 1) * pm.logp(built["responses"], built.rvs_to_values[built["responses"]]).sum()
    )


def test_a_tempered_likelihood_is_refused(model, sample_trace):
    with model.build() as built:
        temper_likelihood(built)
    idata = sample_trace(built)
    for variant in idata, drop_groups(idata):
        with pytest.raises(cdm.InputError, match="the Potential 'tempering'"):
            cdm.Posterior.from_idata(model, variant)


@pytest.mark.parametrize(
    ("extend", "message"),
    [
        (lambda built: pm.Normal("study", built["base_rate"][0], observed=0.4), "observed variable 'study'"),
        (lambda built: pm.Potential("term", (np.ones((40, 6)) * built["guess"]).sum()), "Potential 'term'"),
        (lambda built: pm.Potential("term", built["slip"][0] * built["base_rate"][0]), "Potential 'term'"),
    ],
)
@pytest.mark.slow
def test_other_likelihood_terms_are_refused(model, sample_metropolis, extend, message):
    with model.build() as built:
        extend(built)
    with pytest.raises(cdm.InputError, match=message):
        cdm.Posterior.from_idata(model, sample_metropolis(built))


@pytest.mark.slow
def test_a_changed_copy_is_refused(model, sample_trace, sample_metropolis):
    original = model.build()
    with original.copy() as built:
        temper_likelihood(built, 0.9)
    for sample in sample_trace, sample_metropolis:
        with pytest.raises(cdm.InputError, match="does not match any build"):
            cdm.Posterior.from_idata(model, sample(built))


def test_a_potential_on_the_items_is_a_prior_of_the_users(model, sample_metropolis, import_trace):
    with model.build() as built:
        pm.Potential("penalty", -built["slip"].sum())
    idata = sample_metropolis(built)
    fit = import_trace(model, idata)
    assert "the potential penalty" in repr(fit)
    with pytest.warns(UserWarning, match="Only log_prior was added"):
        fit.add_prior()
    np.testing.assert_allclose(fit.idata.log_prior["penalty"], -idata.posterior["slip"].sum("step"))


@pytest.mark.slow
def test_data_that_changed_after_sampling_are_refused(model, sample_metropolis):
    built = model.build(slip=lambda: pm.Data("scale", 0.5) * pm.Beta("fraction", 1, 1))
    idata = sample_metropolis(built)
    pm.set_data({"scale": 0.4}, model=built)
    with pytest.raises(cdm.InputError, match="'scale' changed after sampling"):
        cdm.Posterior.from_idata(model, idata)


@pytest.mark.slow
def test_the_sampling_examples_of_the_docs_run(tmp_path, monkeypatch):
    """The blocks marked ``py`` compile and sample, so the test of all pages leaves them out."""
    page = (Path(__file__).parents[2] / "docs/pymc.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    namespace = {}
    exec("\n".join(re.findall(r"^```py(?:thon)?\n(.*?)^```", page, re.MULTILINE | re.DOTALL)), namespace)
    assert "slip_mean" in namespace["fit"].summary().index


def test_bad_arguments_are_refused(model, trace, ecpe_posterior):
    for arguments, message in [
        ((model.build(), trace), "model is a Model"),
        ((model, trace.posterior), "without a posterior group"),
        ((model, trace.isel(draw=slice(3))), "at least 4 draws"),
        ((model, ecpe_posterior.idata), "not a PyMC trace"),
    ]:
        with pytest.raises(cdm.InputError, match=message):
            cdm.Posterior.from_idata(*arguments)
