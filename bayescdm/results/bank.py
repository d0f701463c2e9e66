"""The methods of a fit that treat its items as a calibrated bank."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any, Unpack

import numpy as np
import pandas as pd

from bayescdm.bank import assembly, information, simulation
from bayescdm.bank.evaluation import check_form, create_report_evaluator
from bayescdm.bank.exposure import compute_eligibility
from bayescdm.bank.pool import ItemNames, ItemPool
from bayescdm.bank.selection import DEFAULT_CERTAINTY, StoppingRule
from bayescdm.bank.session import AdaptiveTest, resume_session
from bayescdm.data.assessment import Assessment
from bayescdm.data.responses import ReadKeywords
from bayescdm.data.tables import Source
from bayescdm.display import ReadableTable, annotate_table
from bayescdm.errors import InputError, Option
from bayescdm.reporting.verdict_tables import publish_check
from bayescdm.results.forms import AdaptiveSimulation, Form
from bayescdm.scoring.persons import create_scorer
from bayescdm.spec.estimates import Estimates
from bayescdm.validation import Seed, resolve_seed

_DEFAULT_PERSONS = 1000


class BankMethods:
    """Item information, test assembly and adaptive tests. None of them needs the fitted responses."""

    estimates: Estimates

    def information(self, kind: str = "mutual", *, mastery: Any = None) -> pd.DataFrame:
        """Tabulate how much each item tells about the attributes.

        Parameters
        ----------
        kind : {"mutual", "cdi", "fisher"}
            ``"mutual"`` is the mutual information in the population, in bits. ``"cdi"`` is the cognitive
            diagnostic index, which ignores how common the profiles are. ``"fisher"`` requires partial
            mastery.
        mastery : float, list or dict, optional
            The degrees at which Fisher information is evaluated. By default, the population's means.

        Returns
        -------
        DataFrame
            A row per item: ``overall``, then a column per attribute.

        Examples
        --------
        >>> fit.information()["overall"].idxmax()
        'E12'
        >>> fit.information("cdi").loc["E4"].round(1).to_dict()
        {'overall': 0.1, 'morphosyntactic': 0.0, 'cohesive': 0.0, 'lexical': 0.3}
        """
        table = information.tabulate_information(self.estimates, kind, mastery)
        return annotate_table(table, f"{table.attrs['description']}.")

    def information_curves(
        self, items: ItemNames | None = None, *, mastery: Any = None, dif_level: object = None
    ) -> pd.DataFrame:
        """Tabulate a test's Fisher information and standard error along each degree of mastery.

        Parameters
        ----------
        items : str or list of str, optional
            The items of the test. By default, all.
        mastery : float, list or dict, optional
            The degrees of the other attributes. By default, the population's means.
        dif_level : str, optional
            For a fit with ``dif=``, the level whose item parameters apply.

        Returns
        -------
        DataFrame
            A row per ``attribute`` and ``degree``, with ``information`` and ``standard_error``. The latter
            uses no prior, and treats the other attributes as unknown. It is infinite if the items cannot
            separate the attribute from them.

        Examples
        --------
        >>> data, truth = cdm.simulate([[1]] * 8, n_persons=200, partial_mastery=True, random_seed=1)
        >>> curves = cdm.CAPDINA(data).find_mode(random_seed=1).information_curves()
        >>> curves.loc[("A1", 0.5), "standard_error"].round(1).item()
        0.3
        """
        return ReadableTable(information.tabulate_curves(self.estimates, items, mastery, dif_level))

    def assemble(
        self,
        n_items: int | None = None,
        *,
        accuracy: float | None = None,
        require: ItemNames | None = None,
        exclude: ItemNames | None = None,
        min_per_attribute: int | Mapping[str, int] = 0,
        n_forms: int | None = None,
        dif_level: object = None,
        random_seed: Seed = None,
    ) -> Any:
        """Assemble the best form of a length, or the shortest that reaches an accuracy.

        Parameters
        ----------
        n_items : int, optional
            The length. The form maximizes the accuracy of the profile, or under partial mastery the mean
            reliability.
        accuracy : float, optional
            Instead of ``n_items``, the classification accuracy that every attribute must reach.
        require, exclude : str or list of str, optional
            The items that every form has, and those that none has.
        min_per_attribute : int or dict, default 0
            The minimum number of items that require each attribute.
        n_forms : int, optional
            The number of parallel forms, which share only the items in ``require``.
        dif_level : str, optional
            For a fit with ``dif=``, the level whose item parameters apply. Without it, exclude those items.
        random_seed : int or Generator, optional
            The seed of the simulation. By default, the fit's.

        Returns
        -------
        Form or list of Form
            The form's ``items``, its expected ``accuracy`` by attribute, and its ``reliability`` table. With
            ``n_forms``, a list.

        Examples
        --------
        >>> fit.assemble(n_items=3, require="E1").items
        ['E1', 'E12', 'E20']
        >>> len(fit.assemble(accuracy=0.7).items)
        2
        >>> first, second = fit.assemble(n_items=2, n_forms=2)
        >>> set(first.items) & set(second.items)
        set()
        """
        estimates, pool = self.estimates, self._create_pool(dif_level)
        constraints = assembly.parse_constraints(
            estimates, pool, require, exclude, min_per_attribute, 1 if n_forms is None else n_forms
        )
        results = assembly.assemble_forms(estimates, pool, constraints, n_items, accuracy, random_seed)
        forms = [Form(items, publish_check(reliability)) for items, reliability in results]
        return forms[0] if n_forms is None else forms

    def start_adaptive_test(
        self,
        max_items: int | None = None,
        *,
        min_items: int = 0,
        certainty: float | None = DEFAULT_CERTAINTY,
        exclude: ItemNames | None = None,
        max_exposure: float | None = None,
        dif_level: object = None,
        random_seed: Seed = None,
    ) -> AdaptiveTest:
        """Start one examinee's adaptive test, which selects items by mutual information.

        Parameters
        ----------
        max_items : int, optional
            The maximum length, including skipped items. By default, the whole bank.
        min_items : int, default 0
            The length below which ``certainty`` does not end the test.
        certainty : float or None, default 0.95
            The test ends once every attribute has been tested, and its mastery or non-mastery has this
            probability. A degree above one half counts as mastery. None gives a fixed length.
        exclude : str or list of str, optional
            The items that are never selected.
        max_exposure : float, optional
            The largest expected proportion of examinees who get any one item. The first session with these
            settings runs a simulation.
        dif_level : str, optional
            For a fit with ``dif=``, the examinee's level. Without it, exclude those items.
        random_seed : int or Generator, optional
            The seed of the exposure control, which must differ between examinees. By default it does.

        Returns
        -------
        AdaptiveTest
            The session, with ``select_item()``, ``record_response()``, ``mastery``, ``responses`` and
            ``to_json()``.

        Examples
        --------
        >>> session = fit.start_adaptive_test(max_items=2)
        >>> session.record_response(session.select_item(), 1)
        >>> session.record_response(session.select_item(), 0)
        >>> session.select_item() is None
        True
        """
        rng, pool = np.random.default_rng(resolve_seed(random_seed)), self._create_pool(dif_level)
        rule, is_available = StoppingRule(max_items, min_items, certainty), pool.find_available(exclude)
        eligibility = compute_eligibility(self.estimates, rule, is_available, max_exposure)
        is_eligible = rng.random(len(eligibility)) < eligibility
        return AdaptiveTest(self.estimates, pool, rule, is_available, is_eligible)

    def resume_adaptive_test(self, state: str | bytes) -> AdaptiveTest:
        """Continue an adaptive test, also in another process that has loaded this fit.

        Parameters
        ----------
        state : str or bytes
            What the session's ``to_json()`` returned.

        Returns
        -------
        AdaptiveTest
            A session that continues as the original would.

        Examples
        --------
        >>> session = fit.start_adaptive_test()
        >>> session.record_response("E20", 1)
        >>> fit.resume_adaptive_test(session.to_json()).responses
        {'E20': 1}
        """
        return resume_session(self.estimates, state)

    def simulate_adaptive_test(
        self,
        responses: Assessment | Source | None = None,
        max_items: int | None = None,
        *,
        n_persons: int | None = None,
        min_items: int = 0,
        certainty: float | None = DEFAULT_CERTAINTY,
        exclude: ItemNames | None = None,
        max_exposure: float | None = None,
        fixed_form: ItemNames | None = None,
        dif_level: object = None,
        random_seed: Seed = None,
        **keywords: Unpack[ReadKeywords],
    ) -> AdaptiveSimulation:
        """Give the adaptive test to simulated persons, or replay it on recorded responses.

        Parameters
        ----------
        responses : path, DataFrame, array or Assessment, optional
            Recorded responses, read as by `score`. A person is given only items that they answered. By
            default, persons are simulated from the fit.
        max_items, min_items, certainty, exclude, max_exposure, dif_level
            As for `start_adaptive_test`.
        n_persons : int, optional
            The number of simulated persons, by default 1,000.
        fixed_form : list of str, optional
            The form to compare with. By default, the best one that is as long as the longest test.
        random_seed : int or Generator, optional
            Without it, each call gives new draws.
        **keywords
            Those of `Assessment`, for ``responses``.

        Returns
        -------
        AdaptiveSimulation
            A DataFrame with a row per person: ``n_items``, ``profile``, each attribute as in `score`, and for
            simulated persons ``true_profile``. It also has ``accuracy`` by length, ``exposure`` by item,
            ``fixed_form`` and ``plot_accuracy()``.

        Examples
        --------
        >>> result = fit.simulate_adaptive_test(fit.model.data, max_items=10)
        >>> list(result.columns)
        ['n_items', 'profile', 'morphosyntactic', 'cohesive', 'lexical']
        >>> result.exposure.idxmax()
        'E12'
        """
        if isinstance(responses, Integral):
            raise InputError(
                f"responses is {responses}, not a table. For a length, pass max_items={responses}."
            )
        estimates, pool = self.estimates, self._create_pool(dif_level)
        rule, is_available = StoppingRule(max_items, min_items, certainty), pool.find_available(exclude)
        form = None if fixed_form is None else pool.find_form(fixed_form, "fixed_form")
        rng = np.random.default_rng(resolve_seed(random_seed))
        if responses is None and not keywords:
            count = _DEFAULT_PERSONS if n_persons is None else n_persons
            examinees = simulation.simulate_examinees(estimates, count, rng)
        elif responses is None or n_persons is None:
            data = create_scorer(estimates, responses, **keywords).data
            examinees = simulation.select_examinees(data, pool, is_available)
        else:
            raise InputError(
                Option("n_persons"), " applies to simulated persons. Omit it or ", Option("responses"), "."
            )
        eligibility = compute_eligibility(estimates, rule, is_available, max_exposure)
        sequences = simulation.administer_tests(
            estimates, rule, examinees.scores, is_available, eligibility, rng
        )
        tests = simulation.SimulatedTests(estimates, pool, is_available, examinees, sequences, form)
        return AdaptiveSimulation._from_tests(tests)

    def _create_pool(self, dif_level: object) -> ItemPool:
        return ItemPool.from_level(self.estimates.model.q, dif_level)

    def _check_form(self, items: ItemNames | None, dif_level: object, random_seed: Seed) -> pd.DataFrame:
        form = self._create_pool(dif_level).find_form(items)
        evaluator = create_report_evaluator(self.estimates, random_seed)
        return publish_check(check_form(self.estimates, evaluator, form))
