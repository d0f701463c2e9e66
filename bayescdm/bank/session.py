"""A live adaptive test of one examinee, and its state as JSON."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import asdict
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from bayescdm.arrays import Bools
from bayescdm.bank.item_bank import get_bank
from bayescdm.bank.pool import ItemPool
from bayescdm.bank.posterior import PersonPosterior
from bayescdm.bank.selection import AdaptiveBatch, StoppingRule
from bayescdm.errors import InputError
from bayescdm.spec.estimates import Estimates, cache_on_estimates
from bayescdm.text import format_count

_STATE_FORMAT = 1
_EXAMINEE = np.zeros(1, np.int64)  # the only person of the batch


@cache_on_estimates
def _compute_fingerprint(estimates: Estimates) -> str:
    """Identify the items and their parameters, in a way that saving and loading the fit preserves."""
    digest = hashlib.sha256(json.dumps(estimates.model.q.items).encode())
    digest.update(estimates.values["probability"][0].astype("<f4").tobytes())
    return digest.hexdigest()[:16]


class AdaptiveTest:
    """One examinee's adaptive test, from `Fit.start_adaptive_test` or `Fit.resume_adaptive_test`.

    Examples
    --------
    >>> session = fit.start_adaptive_test(max_items=5)
    >>> while (item := session.select_item()) is not None:
    ...     session.record_response(item, 1)
    >>> bool(session.mastery.min() > 0.9)
    True
    """

    def __init__(
        self,
        estimates: Estimates,
        pool: ItemPool,
        rule: StoppingRule,
        is_available: Bools,
        is_eligible: Bools,
        responses: Iterable[tuple[str, object]] = (),
    ) -> None:
        self._estimates, self._pool = estimates, pool
        self._batch = AdaptiveBatch(get_bank(estimates), rule, is_available[None], is_eligible[None])
        self._posterior = PersonPosterior(estimates)
        self._excluded = pool.get_names(pool.items[~is_available[pool.items]])
        self._responses: dict[str, int | None] = {}
        for item, score in responses:
            self._add_response(item, score)

    @property
    def mastery(self) -> pd.Series:
        """By attribute, the probability of mastery or the mean degree, as `Fit.score` gives them."""
        attributes = pd.Index(self._pool.q.attributes, name="attribute")
        return pd.Series(self._posterior.compute_means(), attributes, name="mastery")

    @property
    def responses(self) -> dict[str, int | None]:
        """The scores by item, in the order in which they were recorded. A skipped item has None."""
        return dict(self._responses)

    def select_item(self) -> str | None:
        """Select the most informative item. The result does not change until a response is recorded.

        Returns
        -------
        str or None
            The item's name, or None if the test is over.

        Examples
        --------
        >>> fit.start_adaptive_test().select_item()
        'E12'
        """
        [item] = self._batch.select_items(
            _EXAMINEE, lambda _: self._posterior.compute_mastery_probability()[None]
        )
        return None if item < 0 else self._pool.get_names([item])[0]

    def record_response(self, item: str, score: int | None) -> None:
        """Record a score. After an error, the session is unchanged.

        Parameters
        ----------
        item : str
            Any item that has no response yet, whether or not it was selected.
        score : int or None
            From 0 to the item's maximum. None skips the item: it counts toward ``max_items``, is not
            selected again, and is no evidence.

        Examples
        --------
        >>> session = fit.start_adaptive_test()
        >>> session.record_response("E20", None)
        >>> session.record_response("E12", 1)
        >>> session.responses
        {'E20': None, 'E12': 1}
        """
        # A live session stays up to date, and a resumed one does not pay for its earlier responses here.
        self._posterior.apply_outcomes(self._add_response(item, score))

    def _add_response(self, item: str, score: object) -> int:
        """Validate and store a response, and return its number of attempted steps."""
        items = np.array([self._pool.find_item(item, "item")])
        self._pool.require_level(items)
        [name], max_score = self._pool.get_names(items), self._pool.q.max_scores[items[0]]
        if name in self._responses:
            raise InputError(
                f"Item {name!r} already has the response {self._responses[name]}. Call select_item() for the "
                "next item."
            )
        value = _parse_score(score, name, max_score)
        self._batch.record_scores(_EXAMINEE, items, np.array([value]))
        self._responses[name] = None if value < 0 else value
        return self._posterior.record_score(items[0], value)

    def to_json(self) -> str:
        """Serialize the state, for `Fit.resume_adaptive_test`.

        Returns
        -------
        str
            JSON with the settings, the responses and a checksum of the fit. It has no item parameters.

        Examples
        --------
        >>> len(fit.start_adaptive_test().to_json()) < 200
        True
        """
        pool, is_eligible = self._pool, self._batch.is_eligible[0]
        state = {
            "format": _STATE_FORMAT,
            "fit": _compute_fingerprint(self._estimates),
            **asdict(self._batch.rule),
            "dif_level": pool.dif_level,
            "exclude": self._excluded,
            "ineligible": pool.get_names(pool.items[~is_eligible[pool.items]]),
            "responses": list(self._responses.items()),  # a JSON object need not keep its order
        }
        return json.dumps(state, separators=(",", ":"), default=lambda number: number.item())

    def __repr__(self) -> str:
        item, count = self.select_item(), format_count(len(self._responses), "response")
        mastery = ", ".join(f"{name} {value:.2f}" for name, value in self.mastery.items())
        status = "finished" if item is None else f"next item {item}"
        return f"Adaptive test: {count}, {status}\n  Mastery: {mastery}"


def resume_session(estimates: Estimates, text: str | bytes) -> AdaptiveTest:
    """Invert `AdaptiveTest.to_json`."""
    state = _parse_state(text)
    if state["fit"] != _compute_fingerprint(estimates):
        raise InputError("state belongs to another fit. Resume it with the fit that started the test.")
    pool = ItemPool.from_level(estimates.model.q, state["dif_level"])
    rule = StoppingRule(state["max_items"], state["min_items"], state["certainty"])
    is_eligible = np.ones(len(pool.q.items), bool)
    is_eligible[pool.find_items(state["ineligible"], "state")] = False
    is_available = pool.find_available(state["exclude"])
    return AdaptiveTest(estimates, pool, rule, is_available, is_eligible, state["responses"])


def _parse_score(score: object, item: str, max_score: int) -> int:
    """Return the score as an integer, or -1 for a missing value."""
    if score is None or score is pd.NA or (isinstance(score, float | np.floating) and np.isnan(score)):
        return -1
    if isinstance(score, Real | np.bool_) and score in range(max_score + 1):
        return int(float(score))
    raise InputError(
        f"score is {score!r}, but item {item!r} takes a whole number from 0 to {max_score}. Pass None for a "
        "skipped item."
    )


def _parse_state(text: str | bytes) -> dict[str, Any]:
    keys = "fit", "max_items", "min_items", "certainty", "dif_level", "exclude", "ineligible"
    try:
        state = json.loads(text)
        if state["format"] != _STATE_FORMAT:
            raise ValueError(f"format {state['format']!r} is unknown")
        responses = [(item, score) for item, score in state["responses"]]
        return {key: state[key] for key in keys} | {"responses": responses}
    except (KeyError, RecursionError, TypeError, ValueError) as error:
        raise InputError(
            f"state is not that of an adaptive test ({type(error).__name__}: {error}). Pass the text that "
            "to_json() returned."
        ) from None
