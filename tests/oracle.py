"""An unoptimized reference implementation of the models, which imports nothing from bayescdm."""

import numpy as np
from scipy import special, stats

LINKS = {"llm": (special.logit, special.expit), "rrum": (np.log, np.exp)}


def enumerate_profiles(n_attributes, hierarchy=()):
    """Return the 0/1 profiles that the (prerequisite, dependent) column pairs in ``hierarchy`` permit."""
    profiles = np.arange(2**n_attributes)[:, None] >> np.arange(n_attributes) & 1
    return profiles[[all(row[a] >= row[b] for a, b in hierarchy) for row in profiles]]


def create_increment_prior(profiles):
    """Create the distribution of the logits of a monotone step's increments."""
    n_missing = (1 - profiles[1:-1]).sum(axis=1)
    return stats.multivariate_t(special.logit(1 / (n_missing + 1)), np.eye(len(n_missing)) + 25, df=4)


def accumulate_increments(profiles, logits):
    """Convert (draws, intermediate groups) logits to the normalized effects of all groups."""
    effect = np.zeros((len(logits), len(profiles)))
    for group, increment in enumerate([*special.expit(logits.T), 1], 1):
        lower = effect[:, (profiles <= profiles[group]).all(axis=1)].max(axis=1)
        effect[:, group] = lower + (1 - lower) * increment
    return effect


def draw_step(rule, profiles, n_draws, rng, monotone=True, guess=(1, 1), slip=(1, 1), shares=1):
    """Draw a step's (n_draws, latent groups) success probabilities from the prior."""
    upper = 1 - rng.beta(*slip, n_draws)
    lower = stats.beta.ppf(rng.random(n_draws) * stats.beta.cdf(upper, *guess), *guess)
    if rule in ("dina", "dino") or len(profiles) == 2:
        effect = np.tile(profiles.all(axis=1) if rule == "dina" else profiles.any(axis=1), (n_draws, 1))
    elif rule != "gdina":
        effect = rng.dirichlet(np.full(profiles.shape[1], shares), n_draws) @ profiles.T
    elif not monotone:
        return np.column_stack([lower, rng.random((n_draws, len(profiles) - 2)), upper])
    else:
        logits = create_increment_prior(profiles).rvs(n_draws, random_state=rng)
        effect = accumulate_increments(profiles, logits.reshape(n_draws, -1))
    link, inverse = LINKS.get(rule, (np.positive, np.positive))
    return inverse(link(lower)[:, None] + effect * (link(upper) - link(lower))[:, None])


def draw_population(structure, profiles, n_persons, n_draws, rng, hierarchy=()):
    """Draw the proportions and the hyperparameters from the prior."""
    if structure == "saturated":
        return {"proportions": rng.dirichlet(np.ones(len(profiles)), n_draws)}
    intercept = rng.normal(0, 2, (n_draws, profiles.shape[1]))
    slope = np.abs(rng.normal(0, 2, n_draws)) * (structure != "independent")
    has_prerequisites = np.ones(profiles.shape, bool)
    for prerequisite, dependent in hierarchy:
        has_prerequisites[:, dependent] &= profiles[:, prerequisite] == 1
    is_failed = has_prerequisites & (profiles == 0)
    abilities = np.linspace(-4.5, 4.5, 25)
    mean = 0
    for ability, weight in zip(abilities, special.softmax(-(abilities**2) / 2), strict=True):
        logit = intercept + slope[:, None] * ability
        log_mean = special.log_expit(logit) @ profiles.T + special.log_expit(-logit) @ is_failed.T
        mean = mean + weight * np.exp(log_mean)
    draws = {"proportions": mean, "intercept": intercept}
    if structure != "independent":
        draws["slope"] = slope
    if structure == "pooled":
        draws["concentration"] = rng.lognormal(np.log(min(len(profiles), n_persons)), 2, n_draws)
        alpha = draws["concentration"][:, None] * mean
        draws["proportions"] = special.softmax(
            np.log(rng.gamma(alpha + 1)) + np.log(rng.random(alpha.shape)) / alpha, axis=1
        )
    return draws


def compute_likelihoods(outcomes, success_probability):
    """Compute (..., N, C) likelihoods from (N, S) ``outcomes`` and (..., S, C) ``success_probability``."""
    return np.exp(
        (outcomes == 1) @ np.log(success_probability) + (outcomes == 0) @ np.log1p(-success_probability)
    )


def sample_binary_posterior(outcomes, required, rules, structure, n_draws, rng, hierarchy=(), **priors):
    """Return prior draws and their importance weights, which give the posterior of a small data set.

    A step's entry in ``rules`` may be a tuple of equally likely candidates.
    """
    profiles = enumerate_profiles(required.shape[1], hierarchy)
    draws = draw_population(structure, profiles, len(outcomes), n_draws, rng, hierarchy)
    by_latent_group, by_profile = [], []
    for row, rule in zip(required, rules, strict=True):
        codes, group_index = np.unique(profiles[:, row] @ 2 ** np.arange(row.sum()), return_inverse=True)
        reduced_profiles = enumerate_profiles(row.sum())[codes]
        names = [rule] if isinstance(rule, str) else rule
        by_rule = np.array([draw_step(name, reduced_profiles, n_draws, rng, **priors) for name in names])
        rule_index = rng.integers(len(names), size=n_draws)
        by_latent_group.append(by_rule[rule_index, np.arange(n_draws)])
        if len(names) > 1:
            indicators = np.eye(len(names))[rule_index]
            draws["rule"] = np.hstack([draws.get("rule", np.empty((n_draws, 0))), indicators])
        by_profile.append(by_latent_group[-1][:, group_index])
    draws |= {"probability": np.hstack(by_latent_group), "base_rate": draws["proportions"] @ profiles}
    success_probability = np.stack(by_profile, axis=1)
    weights = np.ones(n_draws)
    for person in outcomes:
        likelihoods = compute_likelihoods(person[None], success_probability)[:, 0]
        weights *= (likelihoods * draws["proportions"]).sum(axis=1)
    return draws, weights / weights.sum()


def compute_max_z_score(chains, reference, weights):
    """Compare the first two moments of MCMC ``chains`` with those of weighted ``reference`` draws.

    Returns the largest absolute difference, in standard errors.
    """
    from arviz_stats.base import array_stats

    chains, reference = chains.reshape(*chains.shape[:2], -1), reference.reshape(len(reference), -1)
    z_scores = []
    for actual, expected in ((chains, reference), (chains**2, reference**2)):
        mean = weights @ expected
        error = np.hypot(
            array_stats.mcse(actual, chain_axis=0, draw_axis=1), np.sqrt(weights**2 @ (expected - mean) ** 2)
        )
        z_scores.append(np.abs(actual.mean(axis=(0, 1)) - mean) / (error + 1e-12))
    return np.max(z_scores)
