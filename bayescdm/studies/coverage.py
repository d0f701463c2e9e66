"""The coverage of the default posterior's intervals at fixed truths. Calibration cannot measure it."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from bayescdm.arrays import Floats
from bayescdm.data.qmatrix import parse_q
from bayescdm.inference.mcmc.draws import SamplerConfig
from bayescdm.inference.sampling import sample_posterior
from bayescdm.reporting.document import Finding, Section, Table
from bayescdm.scoring.persons import score_fitted_persons
from bayescdm.spec.model import Model
from bayescdm.spec.model_spec import ModelSpec, create_spec
from bayescdm.spec.simulation import simulate_assessment
from bayescdm.studies.common import MASTERY_THRESHOLD, N_CHAINS, average_measures, compute_rmse
from bayescdm.studies.design import Study, parse_conditions
from bayescdm.studies.report import pivot_estimates
from bayescdm.tables import INTERVAL_PROB, tabulate_items
from bayescdm.text import format_list
from bayescdm.validation import resolve_seed

GUESS = SLIP = 0.2
N_DRAWS, N_TUNE = 750, 300  # per chain
MIN_COVERAGE, MIN_SMALL_SAMPLE_COVERAGE, MAX_SMALL_SAMPLE = 0.88, 0.8, 100

_PARTIAL_MASTERY = "cap-dina"
# Each truth maps a step's reduced profiles to their normalized effects.
_TRUTHS: dict[str, Callable[[Floats], Floats]] = {
    "dina": lambda profiles: profiles.min(axis=1),
    "dino": lambda profiles: profiles.max(axis=1),
    "additive": lambda profiles: profiles.mean(axis=1),
    "unused": lambda profiles: profiles[:, : max(profiles.shape[1] - 1, 1)].min(axis=1),
    _PARTIAL_MASTERY: lambda profiles: profiles.min(axis=1),
}
_KEYS = ["truth", "n_persons", "n_required"]


def create_condition_spec(truth: str, n_persons: int) -> ModelSpec:
    """Create the default model: two steps for each attribute alone, and one for each run of two or more."""
    n_attributes = 3 if truth == _PARTIAL_MASTERY else 5
    sizes = [1, 1, *range(2, n_attributes + 1)] * (2 if truth == _PARTIAL_MASTERY else 1)
    q = parse_q([np.roll(np.arange(n_attributes) < size, k) for size in sizes for k in range(n_attributes)])
    if truth == _PARTIAL_MASTERY:
        return create_spec(q, "dina", mastery="partial", n_persons=n_persons)
    return create_spec(q, "gdina", n_persons=n_persons)


def measure_coverage(rng: np.random.Generator, truth: str, n_persons: int) -> pd.DataFrame:
    """Run one replication: the coverage and error of guess and slip, by the steps' number of attributes."""
    spec = create_condition_spec(truth, n_persons)
    groups = spec.measurement.latent_groups
    effect = np.concatenate([_TRUTHS[truth](1.0 * profiles) for _, profiles in groups])
    population = spec.structural.create_true_values({}, rng)
    if spec.space.is_discrete:
        population["proportions"] = np.full(spec.space.n_profiles, 1 / spec.space.n_profiles)
    values = population | {"probability": GUESS + effect * (1 - SLIP - GUESS)}
    data, true = simulate_assessment(spec, values, n_persons, rng)
    config = SamplerConfig(seed=resolve_seed(rng), draws=N_DRAWS, tune=N_TUNE, chains=N_CHAINS, cores=1)
    fit = sample_posterior(Model(spec, data), "auto", config)

    is_master = score_fitted_persons(fit)[list(data.q.attributes)].to_numpy() > MASTERY_THRESHOLD
    accuracy = np.mean(is_master == (true.mastery.to_numpy() > MASTERY_THRESHOLD))
    rows = []
    for n_required, steps in tabulate_items(fit).groupby(data.q.required.sum(axis=1)):
        measures = {"accuracy": accuracy}
        for name, value in {"guess": GUESS, "slip": SLIP}.items():
            is_covered = (steps[f"{name}_lower"] <= value) & (value <= steps[f"{name}_upper"])
            measures[f"{name}_coverage"] = is_covered.mean()
            measures[f"{name}_rmse"] = compute_rmse(steps[name].to_numpy() - value)
        rows += [(n_required, measure, value) for measure, value in measures.items()]
    return pd.DataFrame(rows, columns=["n_required", "measure", "value"])


def build_sections(summary: pd.DataFrame, _: pd.DataFrame) -> list[Section]:
    """Build the report's section. A cell falls short if it is two Monte Carlo errors below its target."""
    cells = summary[summary["measure"].str.endswith("coverage")]
    target = np.where(cells["n_persons"] <= MAX_SMALL_SAMPLE, MIN_SMALL_SAMPLE_COVERAGE, MIN_COVERAGE)
    short = cells[cells["estimate"] + 2 * cells["mc_error"] < target]
    names = [
        f"{cell.measure} under {cell.truth} (N = {cell.n_persons}, {cell.n_required} attributes)".replace(
            "_", " "
        )
        for cell in short.itertuples()
    ]
    detail = (
        f"Coverage runs from {cells['estimate'].min():.0%} to {cells['estimate'].max():.0%}. The target is "
        f"{MIN_COVERAGE:.0%}, or {MIN_SMALL_SAMPLE_COVERAGE:.0%} with {MAX_SMALL_SAMPLE} persons."
    )
    finding = (
        Finding(f"Below the target: {format_list(names, 8)}.", detail, "caution")
        if names
        else Finding("No cell is clearly below its target.", detail, "good")
    )
    introduction = (
        f"Data with guess = slip = {GUESS} are fitted by the default G-DINA model, or by CAP-DINA. Coverage "
        f"is the share of {INTERVAL_PROB:.0%} intervals that hold the truth. Accuracy is the share of "
        "attributes classified right. Brackets hold one Monte Carlo error."
    )
    table = Table(pivot_estimates(summary, _KEYS, "measure"), "Every condition")
    return [Section("Coverage", [introduction, table], [finding])]


COVERAGE = Study(
    name="coverage",
    conditions=parse_conditions({"truth": list(_TRUTHS), "n_persons": [100, 300, 1000, 5000]}),
    replicate=measure_coverage,
    n_replications=100,
    settings={"chains": N_CHAINS, "number of draws": N_DRAWS},
    summarize=lambda results: average_measures(results, _KEYS),
    build_sections=build_sections,
)
