"""Reading repeated measurements."""

import itertools

import numpy as np
import pandas as pd
import pytest

from bayescdm.cli.arguments import build_parser
from bayescdm.cli.commands import _load_data
from bayescdm.data.occasion_order import sort_occasions
from bayescdm.data.occasions import Occasions
from bayescdm.data.qmatrix import parse_q
from bayescdm.data.reading import read, read_new_responses
from bayescdm.errors import InputError, Option

WIDE = "id,wave,class,E1,E2,E3\nann,post,,,1,1\nann,pre,7a,0,0,\nbo,Pre ,7b,1,0,\n"
LONG = (
    "id,wave,class,item,score\nann,post,,E2,1\nann,post,,E3,1\nann,pre,7a,E1,0\nann,PRE,7a,E2,0\n"
    "bo,pre,7b,E1,1\nbo,pre,7b,E2,0\n"
)
PRE, POST = "id,class,E1,E2\nann,7a,0,0\nbo,7b,1,0\n", "Student,e3,E2\nann,1,1\n"
EXPECTED = {("ann", "pre"): [0, 0, -1], ("ann", "post"): [-1, 1, 1], ("bo", "pre"): [1, 0, -1]}
FITTED = Occasions("wave", ("pre", "mid", "post"))


def get_rows(data):
    return dict(zip(data.persons, data.scores.tolist(), strict=True))


def test_every_layout_gives_the_same_rows(write_file, q):
    pre, post, wide = write_file(PRE), write_file(POST), write_file(WIDE)
    frame = pd.read_csv(wide)
    for responses, keywords in [
        (wide, {"occasion": "wave"}),
        (write_file(WIDE.replace("id,", "name,") + "Total,,,1,1,1\n"), {"occasion": "wave"}),
        (write_file(LONG), {"occasion": "wave"}),
        (write_file(LONG.replace("id,", "who,").replace("class", "x")), {"occasion": "wave", "id": "who"}),
        (frame.set_index(["id", "wave"]), {"occasion": "wave"}),
        (frame.set_axis([0, 0, 1]).rename(columns={"id": "name"}), {"occasion": "wave"}),
        ({"post": str(post), "pre": pd.read_csv(pre)}, {}),
        ([str(pre), post], {"occasion_order": ["pre", "post"]}),
        ([frame[:1], frame[1:]], {"occasion": "wave"}),
        ({"pre": pre, "post": write_file("person,item,score\nann,E2,1\nann,E3,1\n")}, {}),
    ]:
        data = read(responses, q, **keywords)
        assert get_rows(data) == EXPECTED
        assert data.occasions.labels == ("pre", "post")
        assert (data.n_persons, data.n_rows) == (2, 3)
        assert data.person_data.iloc[:, 0].loc["ann", "post"] == "7a"
        assert "pre (2 persons) and post (1 person)" in repr(data)


def test_a_list_is_numbered_and_a_dict_keeps_an_order_that_its_keys_do_not_show(write_file, q):
    pre, post = write_file(PRE), write_file(POST)
    assert get_rows(read([pre, post], q))["ann", 2] == [-1, 1, 1]
    assert read({"winter": pre, "spring": post}, q).occasions.labels == ("winter", "spring")


@pytest.mark.parametrize(
    "text",
    [
        "-1|0.5|2|10",
        "T1|T2|T10",
        "wave 2|Wave 10",
        "wave-1|wave-2",
        "day -7|day 0|day 7",
        "Y1T2|Y2T1",
        "year 1 term 3|year 2 term 1",
        "day 1 pre|day 2 pre",
        "2 days pre|1 day pre",
        "Sep 2019/20|Nov 2019/20|Jan 2020/21",
        "2023-11|2024-01|2024-03",
        "term 3 2024|term 1 2025|term 2 2025",
        "baseline|pre|mid|post|follow-up",
        "Pre-test|posttest|delayed post-test",
        "2 weeks before|1 week before|after",
        "pre|post 1|post 2",
        "baseline|6 weeks|3 months|1 year",
        "first|second|3rd|fourth",
        "wave II|wave IV|wave IX",
        "February|April|June",
        "Sep 2024|Dec 2024|Jan 2025",
        "Fall 2024|Spring 2025",
        "2024-09-01|2024-09-01 10:00|2025-01-15",
        "13/01/2024|01/02/2024",
        "9/1/2024|1/2/2025",
    ],
)
def test_labels_are_sorted_by_time(text):
    expected = text.split("|")
    for labels in itertools.permutations(expected):
        assert sort_occasions(labels) == expected


@pytest.mark.parametrize(
    "text",
    [
        "fall|spring",
        "A|B",
        "September|January",
        "Mar-25|May-24",
        "01/02/2024|02/01/2024",
        "3/4|4/3",
        "post|6 months",
        "pre|before",
        "pre 1|post 1|pre 2|post 2",
        "form 1|wave 2",
        "Sep 2019/20|Jan 2019/20",
        "Q4 19|Q1 20",
        "term 3 year 1|term 1 year 2",
        "9.2023|3.2024",
        "122023|12024",
    ],
)
def test_an_unknown_order_is_not_guessed(text):
    for labels in itertools.permutations(text.split("|")):
        assert sort_occasions(labels) is None


@pytest.mark.parametrize(
    "date_format",
    [
        separator.join(fields)
        for separator in ("-", "/", ".", " ", "_", "")
        for year, month in itertools.product(("%Y", "%y"), ("%m", "%b"))
        for fields in (
            (year, month),
            (month, year),
            (year, month, "%d"),
            ("%d", month, year),
            (month, "%d", year),
        )
        if separator or year == "%Y"  # 0324 and 2403 are merely numbers
    ],
)
def test_dates_in_any_format_are_sorted_correctly_or_not_at_all(date_format):
    rng = np.random.default_rng(1)
    for _ in range(10):
        days = pd.to_timedelta(rng.integers(35, 200, 3).cumsum(), "D")
        expected = list((pd.Timestamp("2023-06-01") + days).strftime(date_format))
        assert sort_occasions(expected[::-1]) in (expected, None)


def test_an_explicit_order_resolves_the_error(get_options, write_file, q):
    table = pd.read_csv(write_file(WIDE)).assign(wave=["fall", "spring", "spring"])
    assert get_options(read, table, q, occasion="wave") == [Option("occasion_order", ["fall", "spring"])]
    data = read(table, q, occasion="wave", occasion_order=["Spring", "summer", "fall"])
    assert get_rows(data)["ann", "fall"] == [-1, 1, 1]
    table["wave"] = pd.Categorical(table["wave"], ["spring", "fall"], ordered=True)
    assert read(table, q, occasion="wave").occasions.labels == ("spring", "fall")
    table["wave"] = pd.Categorical(["post", "pre", "pre"], ordered=True)  # alphabetical by default
    assert get_options(read, table, q, occasion="wave")[0].name == "occasion_order"
    table["wave"] = pd.to_datetime(["2025-01-15", "2024-09-01", "2024-09-01"])
    assert read(table, q, occasion="wave").occasions.labels == ("2024-09-01", "2025-01-15")


def test_ids_are_linked_across_types(get_options, write_file, q):
    post = pd.DataFrame({"id": [12.0, 7.0], "E3": [0, 1]})
    pre = write_file("id,E1,E2\n007,0,0\n12,1,1\n")
    assert read([pre, post], q).panel.row_index.tolist() == [[0, 3], [1, 2]]
    assert read([pre, post], q, merge_ids=False).n_persons == 3
    for tables in (
        [write_file("id,E1,E2\n007,0,0\n7,1,1\n"), post],
        [write_file(PRE), write_file(POST.replace("ann", "Ann"))],
    ):
        assert get_options(read, tables, q)[0] == Option("merge_ids", True)
    assert read(tables, q, merge_ids=True).n_persons == 2


def test_tables_without_ids_are_linked_only_on_request(get_options, q):
    tables = [np.eye(3, dtype=int), np.ones((3, 3), int)]
    assert get_options(read, tables, q)[-1] == Option("id", False)
    assert read(tables, q, id=False).panel.row_index.tolist() == [[0, 3], [1, 4], [2, 5]]
    with pytest.raises(InputError, match="no ids"):
        read([tables[0], tables[1][:2]], q, id=False)


def test_a_column_that_changes_is_not_carried(write_file, q):
    text = "id,t,age,school,E1,E2,E3\na,1,11,3,0,0,0\na,2,12,,0,0,0\nb,1,13,,1,1,1\nb,2,,4,1,1,1\n"
    columns = read(write_file(text), q, occasion="t").person_data
    assert columns["age"].fillna(0).tolist() == [11, 12, 13, 0]
    assert columns["school"].astype(str).tolist() == ["3", "3", "4", "4"]


@pytest.mark.parametrize("text", [WIDE + "bo,pre,7b,0,0,\n", LONG + "bo,pre,7b,E1,0\n"])
def test_attempts_are_within_occasions(get_options, write_file, q, text):
    path = write_file(text)
    assert Option("occasion") in get_options(read, path, q)
    with pytest.raises(InputError, match=r"at occasion 'pre'.*attempt="):
        read(path, q, occasion="wave")
    assert get_rows(read(path, q, occasion="wave", attempt="first")) == EXPECTED
    assert get_rows(read(path, q, occasion="wave", attempt="last")) == EXPECTED | {("bo", "pre"): [0, 0, -1]}


@pytest.mark.parametrize(
    ("text", "keywords", "message"),
    [
        (WIDE.replace("post", ""), {}, "Row 1 .* no occasion in column 'wave'"),
        (LONG.replace("PRE", "NA"), {}, "Row 4 .* no occasion"),
        (WIDE.replace("ann,post", "cy,pre"), {}, "only the occasion 'pre'"),
        (WIDE.replace("ann,post", "cy,post"), {}, "No id occurs at two occasions"),
        (WIDE.replace(",1,1", ",9,1"), {}, "Person 'ann' at occasion 'post' has '9'"),
        (WIDE, {"id": False}, "need person ids"),
        (WIDE, {"occasion": "E1"}, "among its items"),
        (WIDE, {"occasion": "time"}, "occasion= names 'time'"),
        (WIDE, {"occasion": ["pre", "post"]}, "must name one column"),
        (WIDE, {"occasion_order": ["pre", "posts"]}, "Did you mean 'posts'"),
        (WIDE, {"occasion_order": ["pre", "Pre", "post"]}, "distinct labels"),
        (WIDE, {"occasion_order": "pre,post"}, "must be a list"),
        (WIDE, {"occasion": None, "occasion_order": ["pre", "post"]}, "no effect"),
    ],
)
def test_invalid_tables_are_rejected(write_file, q, text, keywords, message):
    with pytest.raises(InputError, match=message):
        read(write_file(text), q, **{"occasion": "wave", **keywords})


@pytest.mark.parametrize(
    ("post", "keywords", "message"),
    [
        ("id,E2\nann,1\n", {}, "No occasion has a response to item 'E3'"),
        ("id,E3\nann,9\n", {}, r"In file\d.csv: Person 'ann' has '9'"),
        ("id,E3,E02\nann,1,1\n", {}, "Rename it if it is 'E2'"),
        (POST, {"occasion_order": [1, 2, 3]}, "3 labels for 2 tables"),
        (POST, {"weights": "w"}, "does not apply"),
    ],
)
def test_invalid_lists_are_rejected(write_file, q, post, keywords, message):
    with pytest.raises(InputError, match=message):
        read([write_file(PRE), write_file(post)], q, **keywords)


def test_each_table_may_have_its_own_key_and_footer(write_file, q):
    pre = write_file("id,E1,E2\nKEY,A,B\nann,A,C\nDraft 2,,\n")
    data = read([pre, write_file("id,E2,E3\nKEY,B,D\nann,B,A\n")], q, ignore_rows=["KEY", "Draft 2"])
    assert data.scores.tolist() == [[1, 0, -1], [-1, 1, 0]]
    assert dict(data.coding.key) == {"E1": ("a",), "E2": ("b",), "E3": ("d",)}
    with pytest.raises(InputError, match="differ for item 'E2'"):
        read([pre, write_file("id,E2,E3\nKEY,C,D\nann,B,A\n")], q, ignore_rows=["KEY", "Draft 2"])


def test_new_responses_take_the_occasions_of_the_fit(write_file, q):
    data, q = read(write_file(WIDE), q, occasion="wave"), parse_q(q)
    reordered = read(write_file(WIDE), [[1, 1], [0, 1], [1, 0]], q_items=["E3", "E2", "E1"], occasion="wave")
    for responses, keywords in [
        (write_file(WIDE), {}),
        (write_file(LONG.replace("wave", "time")), {"occasion": "time"}),
        ({"PRE": write_file(PRE), "post": write_file(POST)}, {"ignore": "class"}),
        (data, {}),
        (data.responses, {}),
        (reordered, {}),
    ]:
        new = read_new_responses(responses, q, None, FITTED, **keywords)
        assert (get_rows(new), new.occasions) == (EXPECTED, FITTED)
    one_person = {"wave": "Post", "E2": 1}
    for responses in (
        one_person,
        {"post": pd.DataFrame({"E2": [1]})},
        read_new_responses(one_person, q, id=False),
    ):
        assert read_new_responses(responses, q, None, FITTED).panel.row_index.tolist() == [[-1, -1, 0]]
    with pytest.raises(InputError, match="no column 'wave'"):
        read_new_responses(write_file(POST), q, None, FITTED)
    with pytest.raises(InputError, match="'late', but the fit has only 'pre', 'mid' and 'post'"):
        read_new_responses({"wave": "late", "E2": 1}, q, None, FITTED)


def test_the_command_line_reads_occasions(write_file, q):
    pre, post = write_file(PRE), write_file(POST)
    for words in [
        [write_file(WIDE), q, "--occasion", "wave"],
        [pre, post, q, "--occasion-order", "pre,post"],
        [f"post={post}", f"pre={pre}", q],
    ]:
        assert get_rows(_load_data(build_parser().parse_args(["fit", *map(str, words)]))) == EXPECTED
    with pytest.raises(InputError, match="its own label"):
        _load_data(build_parser().parse_args(["fit", f"pre={pre}", str(post), str(q)]))
