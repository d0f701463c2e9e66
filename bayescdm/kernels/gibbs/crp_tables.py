"""Gibbs updates of one attribute at a time, in blocks of persons and together with its intercept.

The sampled values of a weakly measured attribute and its intercept are strongly dependent, so the intercept
is drawn with the attribute marginalized. For that, the persons of each profile are partitioned into the
*tables* of a Chinese restaurant process (CRP). The tables' profiles are independent draws from the mean
proportions, each with its own ability. With an infinite concentration, every person is a table.
"""

import math
from typing import NamedTuple

import numpy as np

from bayescdm.arrays import Floats, Ints
from bayescdm.kernels.arrays import allocate_aligned, compute_dot, copy_vector
from bayescdm.kernels.gibbs.attributes import compute_log_mastery_ratios, convert_to_probabilities
from bayescdm.kernels.gibbs.profiles import assign_profile, draw_categorical, find_occupied_profiles
from bayescdm.kernels.gibbs.proportions import tabulate_abilities
from bayescdm.kernels.gibbs.slice_sampling import sample_slice_in_lanes
from bayescdm.kernels.gibbs.state import CrpTables, GibbsContext, GibbsData
from bayescdm.kernels.jit import jit_helper, jit_inline, jit_move
from bayescdm.kernels.likelihood.population import Population, compute_odds_multipliers
from bayescdm.kernels.likelihood.tables import compute_joint
from bayescdm.kernels.simd.float64 import SIMD_WIDTH, broadcast_scalar, load_vector, store_vector
from bayescdm.kernels.simd.vectors import Vector, clip_below, sum_lanes

_MAX_ROW_SIZE = 255
_MAX_INTERCEPT, _INTERCEPT_WIDTH = 100.0, 4.0  # the bounds and the width of the slice interval
_MIN_FACTOR, _FACTORS_PER_LOG = 1e-18, 16  # so that a product cannot underflow


class _InterceptConditional(NamedTuple):
    prior_mean: float
    prior_precision: float
    odds_multiplier: Floats  # (ability nodes,) exp(slope * ability)
    ability_node: Ints  # (tables,)
    evidence: Floats  # (tables,) the posterior probability of mastery under prior odds of 1
    mastery: Floats  # (ability nodes, lanes) set by `_compute_intercept_log_densities`


@jit_move
def draw_crp_tables(context: GibbsContext, _: int, rng: np.random.Generator) -> None:
    """Partition each profile's persons by a CRP, draw the tables' abilities, and sum their outcomes."""
    population, assignment, hyperparameters = (
        context.population,
        context.state.assignment,
        context.state.hyperparameters,
    )
    profiles, occupied_index = find_occupied_profiles(assignment)
    node_table, prior_table = tabulate_abilities(population, hyperparameters)
    n_persons, concentration = len(occupied_index), math.exp(hyperparameters.log_concentration[0])
    # A counting sort by profile, after which stops[index] is the end of that profile's members.
    stops, members = np.zeros(len(profiles) + 1, np.int64), np.empty(n_persons, np.int64)
    for index in range(len(profiles)):
        stops[index + 1] = stops[index] + int(assignment.profile_counts[profiles[index]])
    for i in range(n_persons):
        members[stops[occupied_index[i]]] = i
        stops[occupied_index[i]] += 1

    tables = context.state.tables
    table_index, profile, node = tables.table_index, tables.profile, tables.ability_node
    joint, n_tables, start = np.empty(len(prior_table)), 0, 0
    for index in range(len(profiles)):
        lane_sums, log_scale = compute_joint(
            population.patterns, profiles[index], node_table, prior_table, joint
        )
        alpha = concentration * sum_lanes(lane_sums) * (math.exp(log_scale) if log_scale else 1.0)
        for rank in range(stops[index] - start):
            urn_draw = rng.random() * (alpha + rank) if rank and alpha < math.inf else math.inf
            if urn_draw < rank:
                table_index[members[start + rank]] = table_index[members[start + int(urn_draw)]]
            else:
                table_index[members[start + rank]] = n_tables
                profile[n_tables] = profiles[index]
                node[n_tables] = min(draw_categorical(lane_sums, joint, rng), len(population.abilities) - 1)
                n_tables += 1
        start = stops[index]
    tables.n_tables[0] = n_tables
    _sum_outcomes(context.data, tables)


@jit_helper
def _sum_outcomes(data: GibbsData, tables: CrpTables) -> None:
    """Set the rows of ``tables``. No count overflows its byte, so one addition sums eight of them."""
    outcomes, sums = data.outcomes.view(np.uint64), tables.row_outcomes.view(np.uint64)
    n_rows = tables.n_tables[0]
    last_row, row_size = np.arange(n_rows), np.zeros(n_rows, np.int64)
    copy_vector(last_row, tables.row_table)
    for i in range(len(tables.table_index)):
        table, pattern = np.uint64(tables.table_index[i]), np.uint64(data.pattern_index[i])
        if row_size[table] == _MAX_ROW_SIZE:
            last_row[table], row_size[table], tables.row_table[n_rows] = n_rows, 0, table
            n_rows += 1
        row, is_used = np.uint64(last_row[table]), np.uint64(row_size[table] > 0)
        row_size[table] += 1
        for word in range(outcomes.shape[1]):
            sums[row, word] = sums[row, word] * is_used + outcomes[pattern, word]
    tables.n_rows[0] = n_rows


@jit_move
def update_table_attribute(context: GibbsContext, k: int, rng: np.random.Generator) -> None:
    """Draw attribute ``k``'s intercept by collapsed slice sampling, then its value at each table.

    It keeps the groups' ``counts`` current.
    """
    population, tables, (intercept, slope, _) = (
        context.population,
        context.state.tables,
        context.state.hyperparameters,
    )
    n_tables, odds_multiplier = tables.n_tables[0], compute_odds_multipliers(population.abilities, slope[0])
    evidence, profiles = _compute_evidence(context, k, odds_multiplier), np.empty(n_tables, np.int64)
    mastery, prior = allocate_aligned(len(odds_multiplier), SIMD_WIDTH), context.state.intercept_prior
    prior_slope = compute_dot(prior.precision[k], intercept) + compute_dot(
        prior.cross_precision[k], prior.all_intercepts
    )
    conditional = _InterceptConditional(
        intercept[k] - prior_slope / prior.precision[k, k],
        prior.precision[k, k],
        odds_multiplier,
        tables.ability_node[:n_tables],
        evidence,
        mastery,
    )
    bounds = (-_MAX_INTERCEPT, _MAX_INTERCEPT)
    intercept[k], lane = sample_slice_in_lanes(
        _compute_intercept_log_densities, conditional, intercept[k], bounds, _INTERCEPT_WIDTH, rng
    )
    for table in range(n_tables):
        rate, current = (
            mastery[np.uint64(tables.ability_node[table]), np.uint64(lane)],
            tables.profile[table],
        )
        weight = rate * evidence[table]
        is_mastered = rng.random() * (weight + (1 - rate) * (1 - evidence[table])) < weight
        flipped = population.neighbors[np.uint64(current), k]
        is_flipped = (flipped >= 0) & (is_mastered != (population.states[np.uint64(current), k] > 0))
        profiles[table] = current + is_flipped * (flipped - current)
    _assign_profiles(context.data, tables, profiles, k, context.state.counts)


@jit_helper
def _compute_evidence(context: GibbsContext, k: int, odds_multiplier: Floats) -> Floats:
    """Return each table's probability of mastering attribute ``k`` under prior odds of 1, and padding."""
    population, state, tables = context.population, context.state, context.state.tables
    n_tables, n_rows, intercept = tables.n_tables[0], tables.n_rows[0], state.hyperparameters.intercept
    row_profile = np.empty(n_rows, np.int64)
    for row in range(n_rows):
        row_profile[row] = tables.profile[np.uint64(tables.row_table[row])]
    evidence = compute_log_mastery_ratios(context, k, tables.row_outcomes, np.arange(n_rows), row_profile)
    for row in range(n_tables, n_rows):
        evidence[tables.row_table[row]] += evidence[row]
    for table in range(n_tables if len(population.states) < 1 << len(intercept) else 0):
        multiplier = odds_multiplier[tables.ability_node[table]]
        evidence[table] = _apply_hierarchy(
            population, intercept, multiplier, tables.profile[table], k, evidence[table]
        )
    convert_to_probabilities(evidence)
    return evidence


@jit_inline
def _apply_hierarchy(
    population: Population, intercept: Floats, odds_multiplier: float, profile: int, k: int, log_odds: float
) -> float:
    """Return the ``log_odds`` of attribute ``k`` in ``profile``, with the terms of the hierarchy."""
    states, flipped = population.states, population.neighbors[profile, k]
    if flipped < 0:  # a dependent is mastered, or a prerequisite is not and ``k`` has no factor
        return math.inf if states[profile, k] > 0 else 0.0
    for other in range(len(intercept)):  # mastering k adds the factor of an unmastered dependent
        if other != k and states[profile, other] != states[flipped, other]:
            log_odds -= math.log1p(math.exp(intercept[other]) * odds_multiplier)
    return log_odds


@jit_inline
def _compute_intercept_log_densities(intercept: Vector, conditional: _InterceptConditional) -> Vector:
    """Return the log conditional densities of an intercept, with the tables' attribute marginalized."""
    prior_mean, prior_precision, odds_multiplier, ability_node, evidence, mastery = conditional
    base_odds: Vector = math.exp(intercept)
    for node in range(len(odds_multiplier)):
        odds = base_odds * odds_multiplier[node]
        store_vector(mastery, node * SIMD_WIDTH, odds / (1 + odds))
    log_density = (intercept - prior_mean) * (intercept - prior_mean) * (-0.5 * prior_precision)
    for start in range(0, len(ability_node), _FACTORS_PER_LOG):
        product = broadcast_scalar(1.0)
        for table in range(np.uint64(start), np.uint64(min(start + _FACTORS_PER_LOG, len(ability_node)))):
            prior = load_vector(mastery, ability_node[table] * SIMD_WIDTH)
            product *= clip_below(_MIN_FACTOR, prior * evidence[table] + (1 - prior) * (1 - evidence[table]))
        log_density += math.log(product)
    return log_density


@jit_inline
def _assign_profiles(data: GibbsData, tables: CrpTables, profiles: Ints, k: int, counts: Floats) -> None:
    """Give the tables these ``profiles``, which change attribute ``k`` at most, and move their ``counts``."""
    for row in range(tables.n_rows[0]):
        table = np.uint64(tables.row_table[row])
        old, new = np.uint64(tables.profile[table]), np.uint64(profiles[table])
        if old == new:
            continue
        for usage in range(np.uint64(data.usage_offsets[k]), np.uint64(data.usage_offsets[k + 1])):
            step = data.usages[usage, 0]
            source, target = (
                data.latent_group_index[old, np.uint64(step)],
                data.latent_group_index[new, np.uint64(step)],
            )
            for outcome in range(2):
                count = tables.row_outcomes[row, np.uint64(2 * step + outcome)]
                counts[np.uint64(source), outcome] -= count
                counts[np.uint64(target), outcome] += count
    copy_vector(profiles, tables.profile)


@jit_move
def assign_table_profiles(context: GibbsContext, _: int, rng: np.random.Generator) -> None:
    """Give each person the profile of their table."""
    assignment, tables = context.state.assignment, context.state.tables
    for i in range(len(tables.table_index)):
        assign_profile(assignment, i, tables.profile[tables.table_index[i]])
