"""The tables of a rule selection."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from bayescdm.arrays import Ints
from bayescdm.inference.optimization.optimum import Optimum
from bayescdm.selection.decisions import Decision
from bayescdm.selection.rule_tests import Hypothesis
from bayescdm.spec.model import Model
from bayescdm.tables import label_steps
from bayescdm.text import format_list


class RuleTests(NamedTuple):
    """Each test's decision, with the deciding test first, and the warnings of each tested step."""

    model: Model
    hypotheses: list[Hypothesis]
    decisions: Mapping[str, Decision]
    warnings: Mapping[int, list[str]]

    @property
    def _attempt_counts(self) -> Ints:
        return np.asarray(np.bincount(self.model.encoded.pattern_index) @ (self.model.encoded.outcomes >= 0))

    def tabulate_statistics(self) -> pd.DataFrame:
        """Tabulate each test of each hypothesis."""
        hypotheses, decisions = self.hypotheses * len(self.decisions), self.decisions.values()
        steps = np.array([hypothesis.step for hypothesis in hypotheses], int)
        statistics = [statistic for decision in decisions for statistic in decision.statistics]
        notes = [
            [statistic.note, *self.warnings[step]] for statistic, step in zip(statistics, steps, strict=True)
        ]
        columns = {
            "rule": pd.array([hypothesis.rule.name for hypothesis in hypotheses], str),
            "test": pd.array([name for name in self.decisions for _ in self.hypotheses], str),
            "statistic": np.array([statistic.value for statistic in statistics]),
            "df": np.array([len(hypothesis.restriction) for hypothesis in hypotheses], int),
            "p_value": np.concatenate([decision.p_value for decision in decisions]),
            "p_adjusted": np.concatenate([decision.p_adjusted for decision in decisions]),
            "attempts": self._attempt_counts[steps],
            "note": pd.array(["; ".join(filter(None, note)) for note in notes], str),
        }
        table = label_steps(self.model.q, steps).join(pd.DataFrame(columns))
        return table.take(np.argsort(steps, kind="stable")).reset_index(drop=True)

    def tabulate_decisions(self) -> pd.DataFrame:
        """Tabulate each step's selected rule, and the rule that each test alone would select."""
        deciding = next(iter(self.decisions.values()))
        profiles = self.model.measurement.latent_groups.reduced_profiles
        # Rules contradict each other if their designs differ. The additive ones differ only in their link.
        is_undecided = [
            len({hypothesis.rule.build_design(profiles[step]).tobytes() for hypothesis in retained}) > 1
            for step, retained in enumerate(deciding.retained)
        ]
        notes: list[list[str]] = [[] for _ in profiles]
        for hypothesis, statistic in zip(self.hypotheses, deciding.statistics, strict=True):
            if statistic.skip_reason:
                notes[hypothesis.step].append(statistic.note)
        for step, retained in enumerate(deciding.retained):
            if is_undecided[step]:
                notes[step].append(f"the data do not tell {format_list(h.rule.name for h in retained)} apart")
            notes[step] += self.warnings.get(step, ["one attribute, so all rules coincide"])
        columns = {
            "rule": deciding.rules,
            "undecided": is_undecided,
            "attempts": self._attempt_counts,
            "note": ["; ".join(dict.fromkeys(note)) for note in notes],
        }
        by_test = {name: decision.rules for name, decision in self.decisions.items()}
        return label_steps(self.model.q).join(pd.DataFrame(columns | by_test))


def compare_nested(saturated: Optimum, chosen: Optimum, statistic: float) -> "pd.Series[float]":
    """Tabulate the LR test of the chosen model, and both models' criteria. With weights those are NaN."""
    is_weighted = chosen.provenance.is_weighted
    df = saturated.objective.n_identified - chosen.objective.n_identified
    statistic = np.nan if is_weighted else statistic
    entries = {
        "statistic": statistic,
        "df": df,
        "p_value": float(special.chdtrc(df, statistic)) if df else np.nan,
    }
    for name, optimum in ("saturated", saturated), ("chosen", chosen):
        entries |= {
            f"loglik_{name}": optimum.log_likelihood,
            f"n_parameters_{name}": optimum.objective.n_parameters,
            f"aic_{name}": np.nan if is_weighted else optimum.aic,
            f"bic_{name}": np.nan if is_weighted else optimum.bic,
        }
    return pd.Series(entries, dtype=float)
