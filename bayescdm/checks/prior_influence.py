"""Which estimates are mostly prior: the posterior SD over the prior SD."""

import pandas as pd

from bayescdm import tables
from bayescdm.checks.common import create_rng
from bayescdm.checks.result import CheckResult, Status
from bayescdm.errors import InputError
from bayescdm.spec.estimates import Estimates
from bayescdm.text import format_list

MAX_SD_RATIO = 0.5**0.5  # above this, the prior contributes more than half of the precision


def check_prior_influence(estimates: Estimates) -> CheckResult:
    """Tabulate each ``sd``, ``prior_sd`` and their ``ratio``. An estimate without an SD is mostly prior."""
    if not estimates.prior:
        raise InputError(
            "This mode was found with prior=False, so no prior influenced it. The standard errors in items() "
            "show which estimates are weak."
        )
    estimates.model.spec.require_builtin_priors(
        "This check", "Call add_prior(), and compare the prior with the posterior in ArviZ."
    )
    measurement, rng = estimates.model.measurement, create_rng(estimates)
    groups, is_intermediate = measurement.latent_groups, measurement.has_intermediate_probability
    steps = pd.DataFrame(
        {
            "sd": tables.tabulate_probabilities(estimates)["sd"],
            "prior_sd": measurement.estimate_prior_sds(rng),
        }
    )
    parts = {
        "guess": steps.iloc[groups.no_mastery_index].set_axis(list(groups.q.step_labels)),
        "slip": steps.iloc[groups.full_mastery_index].set_axis(list(groups.q.step_labels)),
        "probability": steps.set_axis(groups.labels)[is_intermediate],
    }
    distribution, rates = tables.tabulate_distribution(estimates), tables.tabulate_base_rates(estimates)["sd"]
    labels = (distribution["attribute"] + ", " + distribution["other_attribute"]).str.removesuffix(", ")
    sds = dict(list(distribution.set_index(labels).groupby("parameter")["sd"])) | {
        "base_rate": rates.set_axis(tables.join_labels(rates.index))
    }
    for name, prior_sd in estimates.model.structural.estimate_prior_sds(rng).items():
        parts[name] = pd.DataFrame({"sd": sds[name], "prior_sd": prior_sd})
    table = pd.concat(
        part.assign(kind=kind).rename(index=f"{kind}[{{}}]".format)
        for kind, part in parts.items()
        if len(part)
    ).rename_axis("parameter")[["kind", "sd", "prior_sd"]]
    table["ratio"] = table["sd"] / table["prior_sd"]
    table["mostly_prior"] = ~(table["ratio"] <= MAX_SD_RATIO)

    flagged = table[table["mostly_prior"]].sort_values("ratio", ascending=False, na_position="first")
    if flagged.empty:
        message = f"The data outweigh the prior: no SD is above {table['ratio'].max():.0%} of the prior's."
        return CheckResult(table, Status.PASSED, message)
    message = (
        f"The data say less than the prior about {len(flagged):,} of {len(table):,} estimates: "
        f"{format_list(flagged.index, 4)}."
    )
    return CheckResult(table, Status.FAILED, message, "mostly_prior")
