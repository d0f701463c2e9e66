import html
import pickle
import re

import numpy as np
import pandas as pd
import pytest

import bayescdm as cdm
from bayescdm.display import ReadableTable
from bayescdm.tables import RuleProbabilityTable


def test_every_table_of_a_fit_shows_fixed_point_numbers_and_all_columns(mode, selection):
    names = "items probabilities effects proportions base_rates distribution correlations summary persons"
    for table in *(getattr(mode, name)() for name in names.split()), selection.table, selection.decisions:
        for view in repr(table), table._repr_html_():
            assert not re.search(r"\d\.\d{4}|\de-\d", view)
            assert all(column in html.unescape(view) for column in table.columns)
        assert "<script>" not in table._repr_html_()


def test_the_view_changes_no_value_and_follows_the_users_precision():
    plain = pd.DataFrame({"p": [0.123456789, 1e-9]})
    table = ReadableTable(plain)
    assert repr(table).split() == ["p", "0", "0.123", "1", "0.000"]
    pd.testing.assert_frame_equal(plain, table)
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(table)), plain)
    assert type(table.head()) is pd.DataFrame
    with pd.option_context("display.precision", 8):
        assert repr(table) == repr(plain)


def test_sentences_are_whole_and_wrapped():
    note = "a long sentence, " * 12 + "and its end"
    table = ReadableTable({"note": [note, ""], "count": [1, 2]})
    assert note in table._repr_html_()
    assert note in " ".join(repr(table).split())
    assert max(map(len, repr(table).splitlines())) <= 100


def test_rule_probabilities_are_shown_as_items_by_rules():
    columns = {"item": list("bbaa"), "step": 1, "rule": ["dino", "dina", "gdina", "dina"]}
    table = RuleProbabilityTable(columns | {"probability": [0.25, 0.75, 0.6, 0.4]})
    assert [line.split() for line in repr(table).splitlines()[:4]] == [
        ["rule", "gdina", "dina", "dino"],
        ["item"],
        ["b", "NaN", "0.750", "0.250"],
        ["a", "0.600", "0.400", "NaN"],
    ]
    table["odds"] = 1
    assert repr(table).split()[:5] == list(table.columns)


def test_agreement_is_shown_as_matrices(posterior, mode, partial):
    table = cdm.agreement({"c": posterior, "<b>": mode, "a": partial})
    assert table.shape == (3, 2)
    for column in table.columns:
        matrix = table.pivot_wide()[column]
        np.testing.assert_array_equal(matrix, matrix.T)
        assert np.diag(matrix).tolist() == [1, 1, 1]
        assert matrix.loc["a", "<b>"] == pytest.approx(table.loc[("<b>", "a"), column])
    assert repr(table).splitlines()[1].split() == ["c", "<b>", "a"] * 2
    assert "<b>" not in table._repr_html_()
