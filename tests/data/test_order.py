"""The order of rows and columns never changes a result."""

import numpy as np
import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

from bayescdm.data.reading import read


def shuffle_table(frame, rng):
    return frame.iloc[rng.permutation(len(frame)), rng.permutation(frame.shape[1])]


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    layout=st.sampled_from(["wide", "long", "log"]),
    q_layout=st.sampled_from(["matrix", "pairs", "unnamed", "embedded"]),
    id_name=st.sampled_from(["id", "student", "ResponseId", "name", "Email Address"]),
    item_format=st.sampled_from(["{}", "t{}"]),
    seed=st.integers(0, 10_000),
)
def test_row_and_column_order_do_not_change_the_result(
    tmp_path_factory, layout, q_layout, id_name, item_format, seed
):
    rng, directory = np.random.default_rng(seed), tmp_path_factory.mktemp("order")
    items = [item_format.format(j) for j in range(rng.integers(3, 13))]
    ids = [f"p{i}" for i in range(rng.integers(4, 9))]
    scores = pd.DataFrame(rng.integers(-1, 2, (len(ids), len(items))), ids, items)
    scores.iloc[:2, 0] = [0, 1]
    required = pd.DataFrame(rng.random((len(items), 3)) < 0.4, items, ["slope", "area", "ratio"]).astype(int)
    required.iloc[0] = 1
    required.loc[required.sum(axis=1) == 0, "area"] = 1
    person_data = pd.DataFrame({"class": [f"7{'ab'[i % 2]}" for i in range(len(ids))]}, ids)

    keywords = {}
    table = scores.mask(scores < 0).join(person_data).rename_axis(id_name).reset_index()
    if layout == "wide":
        table["Timestamp"] = [f"2024-03-01 10:0{i}" for i in range(len(ids))]
        table.loc[len(table)] = {id_name: "Total"} | dict.fromkeys(items, 412)
    else:
        table = table.rename(columns={id_name: "user_id"}).melt(["user_id", "class"], items, "item", "score")
    if layout == "log":
        table = pd.concat([table.assign(attempt=2), table.assign(attempt=1, score=0)[::2]])
        keywords = {"attempt": "last", "attempt_order": "attempt"}

    q_path = directory / "q.csv"
    if q_layout == "pairs":
        pairs = required.stack().loc[lambda values: values == 1].index.to_frame(name=["item", "skill"])
        shuffle_table(pairs, rng).to_csv(q_path, index=False)
    elif q_layout == "matrix" or layout == "wide":  # a wide table pairs unnamed items by position
        shuffle_table(required.rename_axis("item").reset_index(), rng).to_csv(q_path, index=False)
    elif q_layout == "unnamed":
        required.to_csv(q_path, index=False)
    else:
        table, q_path = table.join(required.add_prefix("Qmatrix__"), on="item"), None
    shuffle_table(table, rng).to_csv(directory / "responses.csv", index=False)

    data = read(directory / "responses.csv", q_path, **keywords)
    assert data.responses.fillna(-1).to_dict() == scores.to_dict()
    assert data.q.to_frame().set_index("item").drop(columns="step").to_dict() == required.to_dict()
    assert data.person_data["class"].to_dict() == person_data["class"].to_dict()
