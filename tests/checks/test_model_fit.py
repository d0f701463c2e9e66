import gc
import itertools
import weakref

import numpy as np
import pytest
from scipy import linalg, stats

import bayescdm as cdm
from bayescdm.checks import m2
from bayescdm.checks.moments import ItemMoments, ObservedMoments
from bayescdm.data.qmatrix import parse_q


def build_moment_system(mode):
    observed = ObservedMoments.from_data(mode.model.data)
    return m2._MomentSystem(m2._compute_information(mode.estimates, observed), observed)


def get_r_order(profiles):
    """Return the order in which R GDINA lists ``profiles``."""
    return np.lexsort([*~profiles.T[::-1], profiles.sum(axis=1)])


def build_effect_design(profiles):
    """Return the matrix from an intercept, main effects and interactions to probabilities, in R's order."""
    return (profiles[:, None] >= profiles).all(axis=2)[:, get_r_order(profiles)].astype(float)


def test_ecpe_matches_r(unconstrained_modes, r_statistics):
    statistics, r = unconstrained_modes["ecpe"].model_fit(), r_statistics["ecpe"]
    assert statistics["df"] == r["df"]
    assert list(statistics[["m2", "rmsea", "srmsr"]]) == pytest.approx(
        [r["M2"], r["RMSEA"], r["SRMSR"]], rel=1e-3
    )


def test_the_rmsea_interval_inverts_the_noncentral_chi_squared(unconstrained_modes):
    statistics = unconstrained_modes["ecpe"].model_fit()
    noncentrality = (
        np.array([statistics["rmsea_lower"], statistics["rmsea_upper"]]) ** 2 * 2922 * statistics["df"]
    )
    assert stats.ncx2.cdf(statistics["m2"], statistics["df"], noncentrality) == pytest.approx([0.95, 0.05])


def test_partial_credit_matches_r_but_for_the_directions_that_r_discards(unconstrained_modes, r_statistics):
    """The Jacobian has rank 153, not 173. R drops 20 more directions, whichever its QR lists next."""
    mode, r = unconstrained_modes["seq_k5"], r_statistics["seq_k5"]
    statistics, model = mode.model_fit(), mode.model
    moments = build_moment_system(mode)
    assert (statistics["df"], statistics["rmsea"]) == (r["df"] + 20, r["RMSEA"])
    assert statistics["srmsr"] == pytest.approx(r["SRMSR"], rel=1e-3)

    (first, second), groups = moments._pairs, model.measurement.latent_groups
    rows = np.argsort(first != second, kind="stable")
    effects = linalg.block_diag(*map(build_effect_design, groups.reduced_profiles))
    means = ItemMoments(model.q, mode.estimates.compute_mixture(0).success_probability).mean
    means = means[:, get_r_order(model.spec.space.profiles)]
    by_profile = means[first] * np.where((first == second)[:, None], 1, means[second])
    columns = np.hstack(
        [moments.compute_jacobian()[:, : len(groups)] @ effects, by_profile[:, :-1] - by_profile[:, -1:]]
    )[rows]
    basis = []
    for column in columns.T:
        if np.linalg.matrix_rank(np.array([*basis, column]), tol=1e-10) > len(basis):
            basis.append(column)
    complement = np.linalg.qr(np.array(basis).T, mode="complete")[0][:, columns.shape[1] :]
    projected = complement.T @ moments.residual[rows]
    covariance = complement.T @ moments.compute_covariance()[np.ix_(rows, rows)] @ complement
    assert projected @ np.linalg.solve(covariance, projected) == pytest.approx(r["M2"], rel=0.01)
    assert len(projected) == r["df"]


@pytest.mark.parametrize("partial", [False, True])
def test_the_moments_agree_with_enumeration_and_finite_differences(partial):
    q = parse_q([[1, 0], [0, 1], [1, 1], [1, 1]], max_score=[1, 2, 3, 1])
    data, _ = cdm.simulate(q, 400, rules="gdina", guess=0.3, slip=0.2, partial_mastery=partial, random_seed=1)
    mode = (cdm.CAPGDINA if partial else cdm.GDINA)(data).find_mode(starts=1, random_seed=1)
    moments, point_estimate = build_moment_system(mode), mode.estimates.point_estimate
    scores = np.array(list(itertools.product(*map(range, q.max_scores + 1))))
    first, second = moments._pairs
    products = scores[:, first] * np.where(first == second, 1, scores[:, second])
    outcomes, n_nodes = (
        q.compute_outcomes(scores)[..., None],
        len(moments.information.derivatives.class_prior),
    )

    def compute_pattern_probabilities(**overrides):
        support, success = mode.model.compute_mixture(point_estimate | overrides, n_nodes)
        factors = np.where(outcomes == 1, success, np.where(outcomes == 0, 1 - success, 1))
        return factors.prod(axis=1) @ support.class_priors[0]

    assert moments.expected == pytest.approx(compute_pattern_probabilities() @ products, abs=1e-4)
    assert 400 * moments.compute_covariance() == pytest.approx(
        np.cov(products.T, aweights=compute_pattern_probabilities(), ddof=0), abs=1e-3
    )
    for name, offset in {"probability": 0, "mu": len(mode.model.measurement.latent_groups)}.items():
        for index, step in enumerate(1e-7 * np.eye(len(point_estimate.get(name, ())))):
            step = step * np.sign(0.5 - point_estimate[name][index])
            perturbed = compute_pattern_probabilities(**{name: point_estimate[name] + step})
            slope = (perturbed - compute_pattern_probabilities()) @ products / step.sum()
            assert moments.compute_jacobian()[:, offset + index] == pytest.approx(slope, abs=1e-3)


def test_an_items_statistic_is_the_decrease_in_m2_without_it(unconstrained_modes):
    moments = build_moment_system(unconstrained_modes["ecpe"])
    mask = (np.array(moments._pairs) != 8).all(axis=0)
    complement = linalg.null_space(moments.compute_jacobian()[mask].T, 1e-12)
    projected = complement.T @ moments.residual[mask]
    covariance = complement.T @ moments.compute_covariance()[np.ix_(mask, mask)] @ complement
    reduced_m2 = projected @ np.linalg.solve(covariance, projected)
    statistics, item = unconstrained_modes["ecpe"].model_fit(), unconstrained_modes["ecpe"].item_fit().iloc[8]
    assert (item["statistic"], item["df"]) == (
        pytest.approx(statistics["m2"] - reduced_m2),
        statistics["df"] - len(projected),
    )


@pytest.mark.parametrize(("n_items", "reason"), [(121, "the limit is 7,260"), (3, "no degrees of freedom")])
def test_m2_is_skipped_with_its_reason(n_items, reason):
    data, _ = cdm.simulate([[1]] * n_items, 200, random_seed=1)
    mode = cdm.DINA(data).find_mode(random_seed=1)
    statistics = mode.model_fit()
    assert np.isnan(statistics["m2"])
    assert statistics["srmsr"] < 0.1
    assert statistics.attrs["passed"] is None
    assert reason in statistics["note"]
    assert reason in mode.item_fit().attrs["verdict"]


def test_unlinked_booklets_have_independent_moments_and_a_calibrated_m2():
    q, booklet = np.tile(np.eye(2), (63, 1)), np.arange(2800) % 14
    data, _ = cdm.simulate(q, len(booklet), guess=0.2, slip=0.2, random_seed=1)
    scores = np.where(np.arange(126) // 9 == booklet[:, None], data.scores, -1)
    mode = cdm.DINA(data.from_scores(scores, data.q)).find_mode(starts=1)
    statistics, moments = mode.model_fit(), build_moment_system(mode)
    covariance, moment_booklet = moments.compute_covariance(), moments._pairs[0] // 9
    np.testing.assert_array_equal(covariance, covariance.T)
    assert not covariance[moment_booklet[:, None] != moment_booklet].any()
    assert statistics["df"] == 14 * 45 - 2 * 126 - 1
    assert abs(statistics["m2"] - statistics["df"]) < 3 * np.sqrt(2 * statistics["df"])
    assert "7,371 pairs of items that no one saw together" in statistics["note"]
    assert mode.item_fit()["p_value"].notna().all()


def test_a_checked_fit_is_garbage_collected():
    data, _ = cdm.simulate([[1]] * 6, 200, random_seed=1)
    mode = cdm.DINA(data).find_mode(random_seed=1)
    mode.model_fit()
    reference = weakref.ref(mode.estimates)
    del mode
    gc.collect()
    assert reference() is None


@pytest.mark.slow
def test_m2_of_100_items_takes_under_2_gb():
    import tracemalloc

    data, _ = cdm.simulate([[1, 0], [0, 1], [1, 1], [1, 0]] * 25, 2000, guess=0.2, slip=0.2, random_seed=1)
    mode = cdm.GDINA(data).find_mode(random_seed=1)
    tracemalloc.start()
    statistics = mode.model_fit()
    max_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    # Second moments identify the 250 item parameters, and of the 3 free proportions only the correlation.
    assert statistics["df"] == 5050 - 251
    assert max_bytes < 1.5e9
