"""How a fit was estimated, and whether it converged."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayescdm.inference.mcmc.convergence import MAX_RHAT, MIN_ESS, Convergence
from bayescdm.inference.mcmc.draws import Draws
from bayescdm.inference.optimization.optimum import Optimum
from bayescdm.reporting import plots
from bayescdm.reporting.document import Finding, Plots, Section, Table
from bayescdm.reporting.formatting import capitalize_first, format_number, format_numbers
from bayescdm.reporting.parameter_names import ParameterNames
from bayescdm.spec.estimates import Estimates
from bayescdm.tables import INTERVAL_PROB
from bayescdm.text import format_count, format_list

_SAMPLERS = {
    "gibbs": "Gibbs sampling",
    "hmc": "Hamiltonian Monte Carlo",
    "nuts": "the No-U-Turn sampler",
    "pymc": "a sampler of PyMC",
    "pymc-nuts": "the No-U-Turn sampler of PyMC",
    "nutpie": "the No-U-Turn sampler of nutpie",
    "numpyro": "the No-U-Turn sampler of NumPyro",
    "blackjax": "the No-U-Turn sampler of BlackJAX",
}
_QUANTITY_NAMES = {"sd": "the standard deviations"}
_DUPLICATE_DECIMALS = 6  # parameters whose diagnostics agree to this many decimals are duplicates


def get_presenter(estimates: Estimates) -> "_PosteriorPresenter | _ModePresenter":
    """Return the presenter of a posterior or a mode."""
    return _PRESENTERS[estimates.kind](estimates)


def assess_convergence(estimates: Estimates, subject: str = "The fit") -> Finding:
    """Report whether a fit converged."""
    detail = capitalize_first(estimates.convergence_detail)
    if estimates.converged:
        return Finding(f"{subject} converged.", detail, "good")
    return Finding(f"{subject} did not converge, so do not rely on its results.", detail, "alarm")


def build_comparison_section(fits: Mapping[str, Estimates]) -> Section:
    """Build the section of several fits."""
    rows = [
        {"model": str(name), "converged": fit.converged, **get_presenter(fit).format_diagnostics()}
        for name, fit in fits.items()
    ]
    return Section("Convergence", [Table(pd.DataFrame(rows))])


def list_worst_parameters(convergence: Convergence, count: int, excluded: Collection[str] = ()) -> list[str]:
    """List the parameters that mix worst, without those that duplicate another, as 1 - slip does slip."""
    table = convergence.select_worst(4 * count + len(excluded))
    table = table[~table.index.isin(list(excluded))]
    return list(table.index[~table[["r_hat", "ess_bulk"]].round(_DUPLICATE_DECIMALS).duplicated()][:count])


def format_mode_statistics(optimum: Optimum) -> dict[str, str]:
    """Format the number of parameters, the log-likelihood and, without weights, AIC and BIC."""
    criteria = {} if optimum.provenance.is_weighted else {"AIC": optimum.aic, "BIC": optimum.bic}
    statistics = {
        name: format_number(value, 1)
        for name, value in {"log-likelihood": optimum.log_likelihood, **criteria}.items()
    }
    nominal, identified = optimum.objective.n_parameters, optimum.objective.n_identified
    return {
        "parameters": f"{nominal:,}" + (f" ({identified:,} identified)" if identified < nominal else "")
    } | statistics


class _PosteriorPresenter(NamedTuple):
    draws: Draws

    def build_section(self) -> Section:
        """Build the report's section."""
        convergence = self.draws.convergence
        names = list_worst_parameters(convergence, 5, ParameterNames(self.draws).withheld_labels)
        figures = [plots.convergence.plot_convergence(convergence)]
        caption = (
            "A point for each parameter. R-hat is near 1 if the chains agree, and should be at most "
            f"{MAX_RHAT}. The effective sample size is what the draws are worth as independent ones, and "
            f"should be at least {MIN_ESS}."
        )
        if not convergence.converged:
            figures.append(plots.convergence.plot_traces(self.draws, names[:2], single_panel=True))
            caption += (
                " The traces are of the worst parameters: chains that agree overlap, and have flat ranks."
            )
        rows = convergence.table.loc[names]
        columns = {
            "parameter": names,
            "R-hat": format_numbers(rows["r_hat"], 3),
            "bulk ESS": format_numbers(rows["ess_bulk"], 0),
            "tail ESS": format_numbers(rows["ess_tail"], 0),
        }
        table = Table(pd.DataFrame(columns), "The parameters that mix worst", collapsed=True)
        return Section("Convergence", [Plots(figures, caption), table])

    def format_diagnostics(self) -> Mapping[str, object]:
        """Format a row of a comparison's table."""
        convergence = self.draws.convergence
        return {
            "largest R-hat": format_number(convergence.r_hat, 3),
            "smallest ESS": format_number(convergence.ess, 0),
        }

    def summarize(self) -> dict[str, list[str]]:
        """Format a field of the printed summary."""
        size = f"{format_count(self.draws.n_chains, 'chain')} of {self.draws.n_draws:,} draws"
        source = "imported" if self.draws.is_imported else f"seed {self.draws.seed}"
        fields = {"sampler": [f"{self.draws.sampler}, {size}, {source}"]}
        if user_priors := self.draws.model.spec.user_priors:
            fields["user's priors"] = list(user_priors.lines)
        return fields

    def describe_method(self) -> str:
        """Write the sentences of the methods paragraph."""
        draws, convergence = self.draws, self.draws.convergence
        thinning = f", keeping one iteration in {draws.thin}" if draws.thin > 1 else ""
        # An imported trace does not record its seed, and need not record its warm-up.
        warm_up = f" after {draws.tune:,} warm-up iterations" if draws.tune or not draws.is_imported else ""
        seed = "" if draws.is_imported else f", with random seed {draws.seed}"
        text = (
            f"The posterior was drawn by {_SAMPLERS[draws.sampler]}: {format_count(draws.n_chains, 'chain')} "
            f"of {draws.n_draws:,} draws{warm_up}{thinning}{seed}. "
            f"The largest rank-normalised R-hat was {convergence.r_hat:.3f} and the smallest "
            f"bulk or tail effective sample size was {convergence.ess:,.0f}, against limits of {MAX_RHAT} "
            f"and {MIN_ESS} (Vehtari et al., 2021)."
        )
        if convergence.n_divergences:
            text += f" {format_count(convergence.n_divergences, 'transition')} diverged."
        if not draws.converged:
            text += " The run did not converge."
        names = [
            _QUANTITY_NAMES.get(quantity.name, quantity.name)
            for quantity in draws.model.structural.list_quantities(draws.values)
            if quantity.estimator is np.median
        ]
        medians = f" (medians for {format_list(names)})" if names else ""
        return (
            f"{text} Estimates are posterior means{medians}, with equal-tailed {INTERVAL_PROB:.0%} intervals."
        )


class _ModePresenter(NamedTuple):
    """The methods of `_PosteriorPresenter`, for a mode."""

    optimum: Optimum

    def build_section(self) -> Section:
        return Section(
            "Estimation", [self.optimum.message, Table(pd.DataFrame([format_mode_statistics(self.optimum)]))]
        )

    def format_diagnostics(self) -> Mapping[str, object]:
        return {"starts": self.optimum.n_starts, "reached the best": self.optimum.n_best}

    def summarize(self) -> dict[str, list[str]]:
        return {
            "fit": [
                ", ".join(f"{name} {value}" for name, value in format_mode_statistics(self.optimum).items())
            ]
        }

    def describe_method(self) -> str:
        optimum = self.optimum
        target = "posterior mode" if optimum.prior else "unconstrained maximum-likelihood estimate"
        text = (
            f"The {target} was sought from {format_count(optimum.n_starts, 'start')}, with random seed "
            f"{optimum.seed}; {optimum.n_best} reached the best value."
        )
        if optimum.prior and not optimum.objective.has_structural_prior:
            text += " Only the Beta and Dirichlet densities enter a mode, and the other priors do not."
        if not optimum.converged:
            text += " The optimiser did not converge."
        if optimum.covariance_factor:
            text += (
                f" Standard errors come from the {optimum.estimator.name} covariance estimator, and "
                f"{INTERVAL_PROB:.0%} intervals from the delta method."
            )
        return text


_PRESENTERS: dict[str, Callable[[Any], _PosteriorPresenter | _ModePresenter]] = {
    "posterior": _PosteriorPresenter,
    "mode": _ModePresenter,
}
