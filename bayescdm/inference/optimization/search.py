"""The multistart search for the highest mode."""

import numpy as np

from bayescdm.arrays import Floats
from bayescdm.errors import InputError
from bayescdm.inference.optimization.objective import Objective
from bayescdm.inference.optimization.optimum import Optimum, create_objective
from bayescdm.kernels.em.acceleration import OptimizeResult
from bayescdm.progress import track_progress
from bayescdm.spec.latent_groups import LatentGroups
from bayescdm.spec.model import Model
from bayescdm.spec.parameters import Values
from bayescdm.spec.priors import Priors
from bayescdm.threads import map_threads
from bayescdm.validation import Seed, require_count, require_flag, resolve_seed

_MIN_AGREEING_STARTS = 4  # until this many reach the best optimum, more are tried
_START_TOTALS = (4, 8, 16, 28, 40)  # after each round
_MAX_MULTIPLICATIONS = 5e10  # no round is added that would exceed this cost


def find_optimum(
    model: Model,
    *,
    prior: bool = True,
    starts: int | None = None,
    random_seed: Seed = None,
    cores: int | None = None,
) -> Optimum:
    """Validate the arguments of ``find_mode``, and run the search."""
    require_count("starts", starts, 1, optional=True)
    require_count("cores", cores, 1, optional=True)
    if isinstance(prior, Priors):
        raise InputError("prior must be True or False. Pass Priors(...) to the model, as priors=.")
    objective = create_objective(model, require_flag("prior", prior))
    if not (model.encoded.outcomes >= 0).any():
        raise InputError("There are no responses, so there is no mode to find. Sample the prior instead.")
    objective.require_mode()
    return run_multistart(objective, starts, resolve_seed(random_seed), cores)


def run_multistart(
    objective: Objective, starts: int | None, seed: int, cores: int | None, first_start: Values | None = None
) -> Optimum:
    """Optimize coarsely from each start, and refine the best. ``first_start`` replaces the fixed start."""

    def optimize_from(index: int) -> OptimizeResult:
        if index == 0 and first_start is not None:
            return objective.optimize_coarse(objective.pack(first_start))
        rng = np.random.default_rng([seed, index]) if index else None
        probability = create_initial_probability(objective.model.measurement.latent_groups, rng)
        return objective.optimize_coarse(objective.create_start(probability, rng))

    cost, results = objective.iteration_cost, list[OptimizeResult]()
    with track_progress("Finding the mode") as progress:
        for total in (starts,) if starts else _START_TOTALS:
            if (
                results
                and cost * total * np.mean([result.n_iterations for result in results]) > _MAX_MULTIPLICATIONS
            ):
                break
            progress.total = total + 1  # with the refinement
            results += map_threads(progress.count_calls(optimize_from), range(len(results), total), cores)
            objective_gap = max(result.objective for result in results) - np.array(
                [r.objective for r in results]
            )
            n_best = int((objective_gap <= objective.optimum_tolerance).sum())
            if n_best >= _MIN_AGREEING_STARTS:
                break
        # Among equal optima take the earliest, since the fixed start rules out label switching.
        best = results[np.argmax(objective_gap <= objective.optimum_tolerance / 10)]
        return create_optimum(
            objective, objective.refine_optimum(best.parameters), len(results), n_best, seed
        )


def create_optimum(
    objective: Objective, result: OptimizeResult, n_starts: int, n_best: int, seed: int
) -> Optimum:
    """Convert an optimizer's result to estimates."""
    values = {name: value[None] for name, value in objective.unpack(result.parameters).items()}
    return Optimum(
        model=objective.model,
        values=objective.model.spec.add_derived_values(values),
        seed=seed,
        log_likelihood=float(result.log_likelihood),
        log_objective=float(result.objective),
        reached_tolerance=bool(result.converged),
        prior=objective.prior,
        n_starts=n_starts,
        n_best=n_best,
    )


def create_initial_probability(groups: LatentGroups, rng: np.random.Generator | None) -> Floats:
    """Return monotone probabilities: additive from .2 to .8 without ``rng``, and otherwise random."""
    step_index, shape = groups.step_index, (len(groups.sizes), groups.attribute_matrix.shape[1])
    effect, _ = groups.normalize_effects(
        groups.attribute_matrix, rng.exponential(size=shape) if rng else np.ones(shape)
    )
    if rng is None:
        return np.asarray(0.2 + 0.6 * effect)
    guess, slip = rng.uniform(0.05, 0.35, (2, shape[0]))[:, step_index]
    return np.asarray(guess + (1 - slip - guess) * effect ** rng.lognormal(0, 0.7, shape[0])[step_index])
