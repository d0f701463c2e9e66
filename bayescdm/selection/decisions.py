"""From test statistics to a rule for each step."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from bayescdm.arrays import Floats
from bayescdm.multiple_testing import adjust_p_values
from bayescdm.selection.rule_tests import Hypothesis, Statistic
from bayescdm.spec.rules import SATURATED

# Each ranks a retained rule by its degrees of freedom and its p-value. The highest is selected.
PREFERENCES: dict[str, Callable[[int, float], tuple[float, float]]] = {
    "simplest": lambda df, p: (df, p),
    "largest-p": lambda df, p: (p, df),
}


class DecisionRule(NamedTuple):
    """The significance level, a key of `ADJUSTMENTS`, and a key of `PREFERENCES`."""

    alpha: float
    adjustment: str
    preference: str


class Decision(NamedTuple):
    """One test's result for every hypothesis, and the rules that follow."""

    statistics: list[Statistic]
    p_value: Floats
    p_adjusted: Floats
    retained: list[list[Hypothesis]]  # by step
    rules: tuple[str, ...]


def apply_decision_rule(
    rule: DecisionRule, n_steps: int, hypotheses: list[Hypothesis], statistics: list[Statistic]
) -> Decision:
    """Reject hypotheses, and select among the rest. A step with none retained keeps the saturated rule."""
    df = np.array([len(hypothesis.restriction) for hypothesis in hypotheses], int)
    p_value = special.chdtrc(df, np.array([statistic.value for statistic in statistics]))
    p_adjusted, rank = adjust_p_values(p_value, rule.adjustment), PREFERENCES[rule.preference]
    retained: list[list[int]] = [[] for _ in range(n_steps)]
    for index in np.flatnonzero(p_adjusted >= rule.alpha).tolist():
        retained[hypotheses[index].step].append(index)
    rules = tuple(
        hypotheses[max(indices, key=lambda i: rank(int(df[i]), float(p_value[i])))].rule.name
        if indices
        else SATURATED.name
        for indices in retained
    )
    return Decision(
        statistics, p_value, p_adjusted, [[hypotheses[i] for i in indices] for indices in retained], rules
    )
