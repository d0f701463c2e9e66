"""The input and state records of the Gibbs sampler."""

from typing import NamedTuple

from bayescdm.arrays import Floats, Ints
from bayescdm.kernels.gibbs.rule_proposals import RuleCandidates
from bayescdm.kernels.likelihood.patterns import Patterns
from bayescdm.kernels.likelihood.population import Population
from bayescdm.kernels.steps.layout import StepLayout, StepValues


class GibbsData(NamedTuple):
    """The responses of N persons, and the dependence of S steps on C profiles of K attributes."""

    patterns: Patterns  # all patterns share one prior
    outcomes: Ints  # (P, 2 S) uint8 indicators of failure and success by step, in rows of whole 64-bit words
    pattern_index: Ints  # (N,)
    latent_group_index: Ints  # (C, S)
    usage_offsets: Ints  # (K + 1,) the start of each attribute in ``usages``
    usages: Ints  # rows of a step and the attribute's index among that step's required attributes


class Assignment(NamedTuple):
    """The sampled profiles of the persons."""

    profile_index: Ints  # (N,)
    profile_counts: Floats  # (C,)


class Hyperparameters(NamedTuple):
    """The sampled parameters of a ``Population``. Scalars are arrays, so that kernels can update them."""

    intercept: Floats  # (K,)
    slope: Floats  # (1,)
    log_concentration: Floats  # (1,)


class InterceptPrior(NamedTuple):
    """One subgroup's rows of the prior precision of all G subgroups' intercepts."""

    precision: Floats  # (K, K) its own block
    cross_precision: Floats  # (K, G K) with zeros in that block
    all_intercepts: Floats  # (G K,) the current values


class CrpTables(NamedTuple):
    """A partition of the persons into tables that share a profile and an ability.

    A table's outcomes are summed in *rows* of at most 255 persons, so that a count fits in a byte. A table's
    first row has the table's index.
    """

    table_index: Ints  # (N,)
    profile: Ints  # (N,) of which the first ``n_tables`` are used, as of the next
    ability_node: Ints  # (N,)
    n_tables: Ints  # (1,)
    row_outcomes: Ints  # (N, 2 S) sums of ``GibbsData.outcomes``, of which the first ``n_rows`` are used
    row_table: Ints  # (N,)
    n_rows: Ints  # (1,)


class GibbsState(NamedTuple):
    """The state of one chain, as one subgroup sees it. Kernels update it in place.

    All subgroups share what concerns the steps. From ``alpha`` on, it is scratch space.
    """

    steps: StepValues
    assignment: Assignment
    hyperparameters: Hyperparameters
    intercept_prior: InterceptPrior
    first_person: int  # the subgroup's offset in the whole sample
    rule_index: Ints  # (S,) the active candidate of each step that has candidates
    n_sweeps: Ints  # (1,)
    stored_profiles: Ints  # the ascending indices of the profiles whose proportions are stored
    alpha: Floats  # (C,) the Dirichlet parameters, or the proportions if the concentration is infinite
    exposure: Floats  # (C,) where a regression tilts a Dirichlet, and otherwise empty
    proportions: Floats  # (stored profiles,)
    base_rate: Floats  # (K,)
    remainder: Floats  # (1,) the unnormalized mass of the profiles that are not stored
    remainder_mastered: Floats  # (K,) the part of it with each attribute
    counts: Floats  # (G, 2) each latent group's failures and successes
    tables: CrpTables
    proposal: StepValues
    responsibilities: (
        Floats  # (C, N) of the whole sample; no rows unless the rules' update sums over profiles
    )


class GibbsContext(NamedTuple):
    """The first argument of every move."""

    data: GibbsData
    layout: StepLayout
    population: Population
    candidates: RuleCandidates
    state: GibbsState
