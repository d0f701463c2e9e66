"""Simulating data."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayescdm.data.assessment import Assessment
from bayescdm.data.limits import MAX_PERSONS, require_at_most
from bayescdm.data.occasions import Occasions
from bayescdm.data.predictors import Predictors
from bayescdm.data.qmatrix import QMatrix, parse_q
from bayescdm.data.tables import has_custom_index
from bayescdm.errors import InputError
from bayescdm.spec.model import Model
from bayescdm.spec.model_spec import create_spec
from bayescdm.spec.rules import RuleChoice
from bayescdm.spec.simulation import Truth, create_true_probability, simulate_assessment
from bayescdm.validation import Seed, ensure_list, reject_options, require_count, resolve_seed

_DEFAULT_PERSONS = 1000


def simulate(
    q: Any,
    n_persons: int | None = None,
    *,
    rules: RuleChoice = "dina",
    guess: Any = 0.1,
    slip: Any = 0.1,
    probability: Any = None,
    proportions: Any = None,
    structure: str | None = None,
    hierarchy: Iterable[tuple[str, str]] | None = None,
    levels: int | Mapping[str, int] | None = None,
    intercept: Any = None,
    slope: float | None = None,
    partial_mastery: bool = False,
    mu: Any = None,
    cov: Any = None,
    person_data: pd.DataFrame | None = None,
    subgroup: str | None = None,
    covariates: Iterable[str] | None = None,
    coefficients: Mapping[str, Any] | None = None,
    cluster: str | None = None,
    cluster_sd: Any = None,
    occasions: int | Iterable[str] | None = None,
    learning: Any = None,
    forgetting: Any = None,
    autocorrelation: Any = None,
    random_seed: Seed = None,
) -> tuple[Assessment, Truth]:
    """Draw responses from a Q-matrix and true parameters.

    Parameters
    ----------
    q : path, DataFrame, array or QMatrix
        The Q-matrix.
    n_persons : int, optional
        The sample size: by default 1,000, or the rows of ``person_data``.
    rules : str or dict, default "dina"
        As for `SequentialGDINA`. Additive rules get equal effects, and ``gdina`` random monotone ones.
    guess, slip : float, list or dict, default 0.1
        One number, one for each step, or a dict by step.
    probability : dict, optional
        Overrides single latent groups, such as ``{"E1|10": 0.4}``.
    proportions : list or dict, optional
        One for each profile, or a dict by profile. By default they are equal.
    structure : {"independent", "higher-order", "pooled"}, optional
        In place of ``proportions``.
    hierarchy : list of (str, str), optional
        Pairs of attributes. ``("a", "b")`` says that b requires a.
    levels : dict or int, optional
        The number of levels of ordinal attributes, as for `read`.
    intercept, slope : float, optional
        The structure's log odds, which may be a list by attribute (0), and its slope on ability (1.5).
    partial_mastery : bool, default False
        Whether to draw degrees of mastery. Giving ``mu`` or ``cov`` implies it.
    mu, cov : array, optional
        The mean (0) and the covariance (the identity) of their probits. With ``occasions``, ``mu`` is a list
        or a dict with an entry for each, and by default rises by 0.5 at each.
    person_data : DataFrame, optional
        A row per person. Its index becomes the ids.
    subgroup, covariates, cluster : optional
        Its columns, as for `SequentialGDINA`. With ``subgroup``, each of ``proportions``, ``intercept``,
        ``slope``, ``mu`` and ``cov`` can be a dict by level.
    coefficients : dict, optional
        By term, such as ``"age"`` or ``"gender=girl"``: one effect, or one for each attribute. The default is
        0. A numeric covariate's is per standard deviation.
    cluster_sd : float or list, default 0.5
        The standard deviation of the cluster effects, which are independent between attributes.
    occasions : int or list of str, optional
        The number of occasions, or their labels. ``proportions`` then applies to the first, and
        ``coefficients`` to the log odds of mastery at each later one, given the previous profile.
        Under partial mastery they apply to the probits at each later one.
    learning, forgetting : float or list, default 0.3 and 0
        Each attribute's probability of being gained, and of being lost, from one occasion to the next.
    autocorrelation : float or list, default 0.7
        Under partial mastery, the correlation of each attribute's probits at successive occasions.
    random_seed : int or Generator, optional
        The same seed gives the same data.

    Returns
    -------
    data : Assessment
        The responses.
    truth : Truth
        The parameters and attributes that generated them.

    Examples
    --------
    >>> import bayescdm as cdm
    >>> data, truth = cdm.simulate([[1, 0], [0, 1], [1, 1]], n_persons=500, guess=0.2, random_seed=1)
    >>> data.scores.shape, truth.mastery.shape
    ((500, 3), (500, 2))
    """
    q, rng = parse_q(q, levels=levels), np.random.default_rng(resolve_seed(random_seed))
    persons = _repeat_persons(_create_persons(q, n_persons, person_data), occasions)
    predictors = Predictors.from_data(persons, subgroup, covariates, cluster)
    keywords: dict[str, Any]
    if partial_mastery or mu is not None or cov is not None:
        reject_options({"structure": structure, "hierarchy": hierarchy}, (), "partial mastery")
        keywords = {"mastery": "partial"}
    else:
        keywords = {
            "structure": (structure or "auto")
            if occasions or structure not in (None, "auto")
            else "saturated",
            "hierarchy": hierarchy,
        }
    spec = create_spec(
        q,
        rules,
        n_persons=persons.n_persons * bool(predictors.columns),
        predictors=predictors,
        occasions=persons.occasions,
        **keywords,
    )
    spec = Model(spec, persons).with_data(persons).spec
    spec.measurement.require_fixed_rules("Simulation")
    options = {"proportions": proportions, "intercept": intercept, "slope": slope, "mu": mu, "cov": cov}
    options |= {
        "coefficients": coefficients,
        "cluster_sd": cluster_sd,
        "learning": learning,
        "forgetting": forgetting,
        "autocorrelation": autocorrelation,
    }
    if (coefficients is not None and not (predictors.covariates or (occasions and subgroup))) or (
        cluster_sd is not None and not cluster
    ):
        raise InputError("coefficients= requires covariates=, and cluster_sd= requires cluster=.")
    values = spec.structural.create_true_values(
        {name: value for name, value in options.items() if value is not None}, rng
    )
    values["probability"] = create_true_probability(spec.measurement, guess, slip, probability, rng)
    return simulate_assessment(spec, values, persons, rng)


def _create_persons(q: QMatrix, n_persons: int | None, person_data: pd.DataFrame | None) -> Assessment:
    """Create persons who have no responses yet."""
    if not isinstance(person_data, pd.DataFrame | None):
        raise InputError(
            f"person_data is a {type(person_data).__name__}. Pass a DataFrame with a row per person."
        )
    if n_persons is None:
        n_persons = _DEFAULT_PERSONS if person_data is None else len(person_data)
    require_count("n_persons", n_persons, 1)
    require_at_most(n_persons, MAX_PERSONS, "persons", "Simulate them in parts.")
    has_ids = person_data is not None and has_custom_index(person_data) and len(person_data) == n_persons
    ids = (
        person_data.index
        if person_data is not None and has_ids
        else pd.RangeIndex(1, n_persons + 1, name="person")
    )
    return Assessment.from_scores(
        np.full((n_persons, len(q.items)), -1, np.int8), q, ids, person_data=person_data
    )


def _repeat_persons(persons: Assessment, occasions: int | Iterable[str] | None) -> Assessment:
    """Give each person a row at each of the ``occasions``, if there are any."""
    if occasions is None:
        return persons
    if not isinstance(occasions, Iterable):
        require_count("occasions", occasions, 2)
        occasions = map(str, range(1, occasions + 1))
    labels = tuple(map(str, ensure_list(occasions)))
    if len(set(labels)) < max(len(labels), 2):
        raise InputError(f"occasions is {list(labels)!r}, but must have two or more distinct labels.")
    require_at_most(persons.n_persons * len(labels), MAX_PERSONS, "rows", "Simulate them in parts.")
    schedule, (rows, occasion_index) = (
        Occasions("occasion", labels),
        np.indices((persons.n_persons, len(labels))).reshape(2, -1),
    )
    return Assessment.from_scores(
        persons.scores[rows],
        persons.q,
        schedule.label_rows(persons.persons[rows], occasion_index),
        person_data=persons.person_data.iloc[rows].reset_index(drop=True),
        occasions=schedule,
    )
