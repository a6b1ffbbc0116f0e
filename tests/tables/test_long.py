"""A long table gives its wide one with --by, and is never pooled in silence."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from jaxrc._core.errors import InputError
from jaxrc.tables import read_table, stream_table

WIDE = pd.DataFrame(
    np.random.default_rng(0).normal(size=(14, 3)).round(3),
    pd.date_range("2020-01-31", periods=14, freq="ME", name="date"),
    pd.Index(["b", "a", "c"], name="fund"),
)
WIDE.iloc[:3, 0] = WIDE.iloc[6, 1] = WIDE.iloc[-2:, 2] = np.nan
BY_NAME = WIDE.melt(ignore_index=False, value_name="r").dropna().reset_index()
BY_DATE = BY_NAME.sort_values("date", kind="stable")
NUMBERS = {"b": 10, "a": 20, "c": 30}


def in_wide_order(table):
    order = [name if name in table.names else str(code) for name, code in NUMBERS.items()]
    return table.values[:, [table.names.index(name) for name in order]]


@pytest.mark.parametrize(
    "text",
    [
        BY_NAME.to_csv(index=False),
        BY_DATE.to_csv(),
        BY_NAME.sample(frac=1, random_state=0).to_csv(index=False),
        BY_NAME.to_csv(index=False, date_format="%d.%m.%Y"),
        BY_DATE[["date", "r", "fund"]].to_csv(index=False),
        BY_NAME[["fund", "date", "r"]].to_csv(index=False, date_format="%Y%m"),
        BY_DATE.assign(fund=BY_DATE.fund.map(NUMBERS)).to_csv(index=False),
        BY_DATE.assign(date=BY_DATE.date.rank(method="dense"))[["fund", "date", "r"]]
        .rename(columns={"date": "t"})
        .to_csv(index=False),
    ],
    ids=["by name", "by date", "shuffled", "dotted", "name last", "yyyymm", "codes", "counted"],
)
def test_a_long_table(follow, text):
    table = follow(text, "long table", "--by fund", given="--missing keep")
    assert_array_equal(in_wide_order(table), WIDE)


def test_choosing_the_values_and_pooling(read, follow):
    text = BY_NAME.assign(cost=0.5).to_csv(index=False)
    assert follow(text, "long table", "--drop-columns fund").values.shape == (36, 2)
    assert read(text, "--label cost").values.shape == (36, 1)  # a panel of examples
    with pytest.raises(InputError, match="--by fund"):
        read(text, "--columns r")
    with pytest.raises(InputError, match=r"one column of values.*--columns"):
        read(text, "--by fund")
    table = follow(text, "6 missing cells", "--missing drop-rows", given="--by fund --columns r")
    assert_array_equal(table.values, WIDE.dropna())
    assert table.row_labels[0] == "2020-04-30"


def test_items_with_two_keys_or_none(read):
    text = "m,task,item,e\n" + "".join(
        f"{m},{t},{i},{m == 'q' and t == 'x'}\n" for m in "pq" for t in "xy" for i in (1, 2)
    )
    assert_array_equal(read(text, "--by m").values, [[0, 1], [0, 1], [0, 0], [0, 0]])
    assert_array_equal(read("m,e\np,1\np,2\nq,3\nq,4\n", "--by m").values, [[1, 3], [2, 4]])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("m,e\np,1\np,2\nq,3\n", "differ in length"),
        ("m,d,e\np,2020-01-01,1\np,2020-01-01,2\n", "'p' has several rows for '2020-01-01'"),
        ("m,d,e\np,2020-01-01,1\n,2020-01-01,2\np,2020-01-02,1\n", "Row 2 has no name"),
        ("m,d,e\np,1/2/20,1\np,2/1/20,2\nq,2/1/20,2\nq,1/2/20,1\n", "2024-01-31"),
    ],
)
def test_refusals(read, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text, "--by m")


def test_parquet_in_chunks(tmp_path, options):
    path = str(tmp_path / "x.parquet")
    columns = {"date": BY_NAME.date.to_numpy(), "fund": list(BY_NAME.fund), "r": list(BY_NAME.r)}
    pl.DataFrame(columns).write_parquet(path)
    with pytest.raises(InputError, match="--by fund"):
        stream_table(path, options(""), chunk_cells=18)
    table = read_table(path, options("--by fund --missing keep"))
    assert_array_equal(table.values, WIDE)
    assert table.row_labels[0] == "2020-01-31"
