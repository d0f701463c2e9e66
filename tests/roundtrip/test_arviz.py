"""The groups of ``fit.idata``, and the ArviZ functions that the docs name."""

import re
import warnings
from pathlib import Path

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytensor
import pytest
import xarray as xr
from pytensor.compile.mode import Mode
from scipy import stats

import bayescdm as cdm

ROOT = Path(__file__).parents[2]
BASE_RATE, TOTAL_SCORE = (
    {"var_names": "base_rate", "coords": {"attribute": ["A1"]}},
    {"var_names": "total_score"},
)
CALLS = {
    "summary": az.summary,
    "loo": az.loo,
    "compare": lambda idata: az.compare({"first": idata, "second": idata.copy()}),
    "psense_summary": lambda idata: az.psense_summary(idata, **BASE_RATE),
    "plot_trace": lambda idata: az.plot_trace(idata, **BASE_RATE),
    "plot_prior_posterior": lambda idata: az.plot_prior_posterior(idata, **BASE_RATE),
    "plot_psense_dist": lambda idata: az.plot_psense_dist(idata, **BASE_RATE),
    "plot_ppc_dist": lambda idata: az.plot_ppc_dist(
        idata, group="prior_predictive", num_samples=5, **TOTAL_SCORE
    ),
    "plot_ppc_rootogram": lambda idata: az.plot_ppc_rootogram(idata, **TOTAL_SCORE),
    "plot_ppc_tstat": lambda idata: az.plot_ppc_tstat(idata, t_stat="std", **TOTAL_SCORE),
}


def sample_briefly(model):
    with warnings.catch_warnings(action="ignore", category=cdm.ConvergenceWarning):
        return model.sample(100, tune=50, chains=2, random_seed=1)


@pytest.fixture
def fit(small_data):
    return sample_briefly(cdm.DINA(small_data, structure="saturated"))


@pytest.fixture(scope="module")
def trees(small_data, tmp_path_factory):
    fit, path = sample_briefly(cdm.DINA(small_data)), tmp_path_factory.mktemp("fit") / "fit.nc"
    fit.save(path)
    fits = {"fresh": fit, "loaded": cdm.load(path)}
    for each in fits.values():
        each.add_prior(50)
        each.add_posterior_predictive()
        each.add_log_likelihood()
    fit.save(path)
    assert cdm.load(path).idata.identical(fit.idata)
    assert az.from_netcdf(path)["prior_predictive"].equals(fit.idata["prior_predictive"])
    return {name: each.idata for name, each in fits.items()}


def test_the_docs_name_no_other_arviz_function():
    pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md"), *(ROOT / "notebooks").glob("*.ipynb")]
    names = {name for page in pages for name in re.findall(r"\baz\.(\w+)", page.read_text(encoding="utf-8"))}
    assert {"loo"} <= names <= {*CALLS, "from_netcdf"}


@pytest.mark.filterwarnings("ignore::UserWarning:arviz", "ignore::FutureWarning:arviz")
@pytest.mark.parametrize("source", ["fresh", "loaded"])
@pytest.mark.parametrize("name", CALLS)
def test_the_arviz_function_runs(trees, source, name):
    result = CALLS[name](trees[source])
    if name.startswith("plot"):
        assert all(axes.has_data() for axes in result.viz["figure"].item().axes)
        plt.close("all")
    else:
        assert np.isfinite(result.elpd if name == "loo" else result.iloc[:, 0].astype(float)).all()


def test_replicates_follow_their_draws_and_keep_the_missing_responses(fit, small_data):
    for group, parameters in [("prior_predictive", "prior"), ("posterior_predictive", "posterior")]:
        idata = fit.add_prior(200) if parameters == "prior" else fit.add_posterior_predictive()
        responses, draws = idata[group]["responses"], idata[parameters]
        assert ((responses < 0) == (small_data.scores < 0)).all()
        assert idata[group]["total_score"].equals((responses == 1).sum("item"))
        rate = draws["base_rate"][..., 0]
        expected = (rate * (1 - draws["slip"][..., 0]) + (1 - rate) * draws["guess"][..., 0]).to_numpy()
        n_observed = (small_data.scores[:, 0] >= 0).sum()
        n_correct = (responses[..., 0] == 1).sum("person").to_numpy()
        z = (n_correct - n_observed * expected) / np.sqrt(n_observed * expected * (1 - expected))
        assert abs(z.mean()) < 0.25
        assert 0.8 < z.std() < 1.2
    assert stats.kstest(fit.idata.prior["slip"].to_numpy().ravel(), "uniform").pvalue > 0.001


@pytest.mark.parametrize(
    ("model_type", "options"),
    [
        (cdm.GDINA, {"structure": "higher-order"}),
        (cdm.GDINA, {"structure": "saturated", "monotone": False}),
        (cdm.CAPGDINA, {}),
    ],
)
def test_the_log_prior_equals_pymcs_up_to_a_constant(model_type, options):
    from bayescdm.inference.mcmc.draws import Draws
    from bayescdm.results.arviz_groups import create_log_prior

    data, _ = cdm.simulate([[1, 0, 0], [1, 1, 0], [1, 1, 1], [1, 1, 1], [0, 1, 1]], 5, random_seed=1)
    priors = cdm.Priors(slip={"I2": (2, 9)}, guess=(2, 3), group=(3, 2), shares=2, proportions=2, mu_scale=2)
    model = model_type(data, {"I4": "llm", "I5": "acdm"}, priors=priors, **options)
    built, rng = model.build(), np.random.default_rng(1)
    free = [variable for variable in built.free_RVs if variable.name != "z"]
    names = [name for name, parameter in model.spec.parameters.items() if not parameter.is_derived]
    with pytensor.config.change_flags(cxx="", mode=Mode("py", None)):
        outputs = [built.logp(free, jacobian=False), *built.replace_rvs_by_values([built[x] for x in names])]
        evaluate = built.compile_fn(outputs, inputs=built.value_vars, on_unused_input="ignore")
        start = pm.initial_point.make_initial_point_fn(model=built)(0)
        results = [evaluate({name: rng.normal(size=x.shape) for name, x in start.items()}) for _ in range(4)]
    expected, *values = map(np.array, zip(*results, strict=True))
    records = {name: value[None] for name, value in zip(names, values, strict=True)}
    if "cov" in records:  # PyMC's density is that of the Cholesky factor
        expected -= np.log(np.linalg.cholesky(records["cov"][0]).diagonal(0, 1, 2)) @ [3, 2, 1]
    log_prior = create_log_prior(Draws.from_records(model, records, sampler="nuts", seed=0, tune=0))
    assert np.ptp(log_prior.to_dataarray().sum("variable").to_numpy() - expected) < 1e-6


def test_additions_are_kept_summarized_and_saved(fit, tmp_path):
    fit.idata.posterior["gap"] = 1 - fit.idata.posterior["slip"] - fit.idata.posterior["guess"]
    fit.idata.notes = xr.Dataset({"rating": ("rater", [1, 2])})
    fit.idata.notes.weight = xr.DataArray(3)
    fit.idata.attrs["author"] = "ann"
    assert fit.summary().loc["gap[I1]", "estimate"] == pytest.approx(fit.items()["discrimination"][0])
    fit.save(tmp_path / "fit.nc")
    loaded = cdm.load(tmp_path / "fit.nc")
    assert loaded.idata.identical(fit.idata)
    assert loaded.idata["notes/weight"] == 3
    with pytest.warns(UserWarning, match="omits posterior/gap, notes/rating and notes/weight"):
        fit.save(tmp_path / "fit.nc", responses=False)
    fit.idata["ids"] = xr.Dataset({"x": 1})
    with pytest.raises(cdm.InputError, match="'ids', a name that the saved format uses"):
        fit.save(tmp_path / "fit.nc")


@pytest.mark.parametrize(
    "statement",
    [
        "idata.posterior = idata.posterior.isel(draw=slice(10))",
        "idata['posterior']['slip'] = idata.posterior['slip'] / 2",
        "idata.update({'posterior': idata.posterior.isel(chain=[0])})",
        "del idata['observed_data']",
    ],
)
def test_replacing_the_fits_own_variables_warns(fit, statement):
    expected = fit.items()
    with warnings.catch_warnings(action="error"):
        exec(statement, {"idata": fit.idata.copy()})
    with pytest.warns(UserWarning, match="still use the original values") as caught:
        exec(statement, {"idata": fit.idata})
    assert len(caught) == 1
    assert fit.items().equals(expected)


def test_the_fits_own_arrays_are_read_only(fit):
    with pytest.raises(ValueError, match=r"read-only|Assignment destination is a view"):
        fit.idata.posterior["slip"][0, 0] = 0
    with pytest.raises(AttributeError):
        fit.idata = xr.DataTree()
