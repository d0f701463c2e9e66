"""Sample size planning: classification accuracy and parameter error, estimated by simulation."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayescdm.api.simulation import simulate
from bayescdm.data.assessment import Assessment
from bayescdm.data.limits import MAX_PERSONS, require_at_most
from bayescdm.data.qmatrix import QMatrix, parse_q
from bayescdm.errors import InputError, Option
from bayescdm.inference.optimization.search import find_optimum
from bayescdm.results.fit import Fit
from bayescdm.scoring.persons import score_fitted_persons
from bayescdm.spec.estimates import Estimates
from bayescdm.spec.model import Model
from bayescdm.spec.model_spec import create_spec
from bayescdm.spec.simulation import Truth, simulate_assessment
from bayescdm.studies.common import MASTERY_THRESHOLD, average_measures, compute_rmse, sample_model
from bayescdm.studies.design import Study, parse_conditions
from bayescdm.studies.runner import run_study
from bayescdm.validation import Seed, ensure_list, require_count, resolve_choice, resolve_seed


def plan(
    q_or_fit: Any,
    n_persons: int | Iterable[int] = (250, 500, 1000, 2000),
    *,
    replications: int = 20,
    method: str = "mode",
    random_seed: Seed = 0,
    workers: int | None = 1,
    progressbar: bool | None = None,
    **truth: Any,
) -> pd.DataFrame:
    """Estimate classification accuracy and parameter error at each sample size, by simulating and refitting.

    Parameters
    ----------
    q_or_fit : path, DataFrame, array or Fit
        A Q-matrix, or a fit whose model, parameters and missingness patterns are taken as true. With a
        `Posterior`, each replication uses a random draw, which propagates the posterior uncertainty.
    n_persons : int or list of int, default (250, 500, 1000, 2000)
        The sample sizes.
    replications : int, default 20
        The number of data sets to simulate at each size.
    method : {"mode", "sample"}
        How each data set is fitted: by its mode from one start, or by sampling, which is slower.
    random_seed : int, Generator or None, default 0
        The same seed gives the same table.
    workers : int or None, default 1
        The number of local processes. With 1, everything runs in this process. None is one per core.
    progressbar : bool, optional
        By default, shown in terminals and notebooks.
    **truth
        With a Q-matrix, the keywords of `simulate`. Its default, guess = slip = 0.1, is optimistic.

    Returns
    -------
    DataFrame
        Indexed by ``measure`` and ``n_persons``: the ``estimate`` and its ``mc_error``, the number of
        ``replications`` averaged, how many of those were ``unconverged``, and how many others ``failed``.

    Examples
    --------
    >>> import bayescdm as cdm
    >>> table = cdm.plan([[1, 0], [0, 1], [1, 1]] * 4, [100, 1000], replications=5, guess=0.2, slip=0.2)
    >>> table.loc["slip_rmse", "estimate"].is_monotonic_decreasing
    True
    """
    sample_sizes = ensure_list(n_persons)
    for sample_size in sample_sizes or ["empty"]:
        require_count("n_persons", sample_size, 2)
        require_at_most(sample_size, MAX_PERSONS, "persons", "Reduce ", Option("n_persons"), ".")
    require_count("replications", replications, 2)
    method = resolve_choice("method", method, ("mode", "sample"))
    design = Study(
        name="plan",
        conditions=parse_conditions({"n_persons": sample_sizes}),
        replicate=partial(_measure_recovery, _create_simulator(q_or_fit, truth), method),
    )
    study = run_study(
        design,
        replications=replications,
        random_seed=resolve_seed(random_seed),
        workers=workers,
        progressbar=progressbar,
    )
    if study.results.empty:
        raise InputError(f"Every replication failed. First error: {study.replications['error'].iloc[0]}")
    table = average_measures(study.results, ["n_persons"]).merge(
        study.counts[["n_persons", "unconverged", "failed"]]
    )
    order = np.argsort(pd.factorize(table["measure"])[0], kind="stable")
    return table.take(order).set_index(["measure", "n_persons"])[
        ["estimate", "mc_error", "replications", "unconverged", "failed"]
    ]


def _create_simulator(q_or_fit: Any, keywords: Mapping[str, Any]) -> partial[tuple[Model, Truth]]:
    """Return a picklable function of ``(n_persons, rng)`` that simulates data and binds the true model."""
    if not isinstance(q_or_fit, Fit):
        q = parse_q(q_or_fit, levels=keywords.get("levels"))
        simulator = partial(_simulate_from_q, q, {**keywords, "levels": None})
        simulator(2, np.random.default_rng(0))  # invalid keywords raise here, instead of in every replication
        return simulator
    if keywords:
        raise InputError(Option(next(iter(keywords))), " applies to a Q-matrix, not to a fit. Omit it.")
    if q_or_fit.estimates.provenance.is_weighted:
        raise InputError(
            "This fit has survey weights, but plan simulates simple random samples. "
            "Pass its Q-matrix with guess= and slip=, and interpret n_persons as the effective sample size."
        )
    return partial(_simulate_from_fit, q_or_fit.estimates)


def _simulate_from_q(
    q: QMatrix, keywords: Mapping[str, Any], n_persons: int, rng: np.random.Generator
) -> tuple[Model, Truth]:
    data, truth = simulate(q, n_persons, random_seed=rng, **keywords)
    spec = create_spec(
        q,
        dict(zip(q.step_keys, truth.rules, strict=True)),
        mastery="partial" if "cov" in truth.values else "binary",
        structure=keywords.get("structure") or "auto",
        hierarchy=keywords.get("hierarchy"),
        n_persons=n_persons,
    )
    return Model(spec, data), truth


def _simulate_from_fit(estimates: Estimates, n_persons: int, rng: np.random.Generator) -> tuple[Model, Truth]:
    model = estimates.model
    true_values = estimates.get_draw(int(rng.integers(len(estimates))))
    data, truth = simulate_assessment(model.spec, true_values, n_persons, rng)
    if model.data.n_persons:
        is_missing = model.data.scores[rng.integers(model.data.n_rows, size=n_persons)] < 0
        data = Assessment.from_scores(np.where(is_missing, -1, data.scores), model.q, data.persons)
    structural = replace(model.structural, n_persons=n_persons)  # a pooled prior depends on the sample size
    return Model(replace(model.spec, structural=structural), data), truth


def _measure_recovery(
    simulator: partial[tuple[Model, Truth]], method: str, rng: np.random.Generator, n_persons: int
) -> pd.DataFrame:
    model, truth = simulator(n_persons, rng)
    fit = (
        sample_model(model, rng)
        if method == "sample"
        else find_optimum(model, starts=1, random_seed=rng, cores=1)
    )
    person_scores = score_fitted_persons(fit)
    mastery, true_mastery = person_scores[truth.mastery.columns].to_numpy(), truth.mastery.to_numpy()
    is_correct = (mastery > MASTERY_THRESHOLD) == (true_mastery > MASTERY_THRESHOLD)
    measures = {
        "profile_accuracy": np.mean(person_scores["profile"].to_numpy() == truth.profiles.to_numpy()),
        "attribute_accuracy": is_correct.mean(),
        **{f"accuracy[{name}]": is_correct[:, k].mean() for k, name in enumerate(model.q.attributes)},
    }
    if not model.spec.space.is_discrete:
        measures["mastery_rmse"] = compute_rmse(mastery - true_mastery)
    for name in "guess", "slip", "probability", "base_rate", "mu":
        if name in truth.values:
            measures[f"{name}_rmse"] = compute_rmse(fit.point_estimate[name] - truth.values[name])
    return pd.DataFrame(
        {"measure": list(measures), "value": list(measures.values()), "converged": fit.converged}
    )
