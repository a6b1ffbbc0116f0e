"""Ordinary ways of saving a table need no flags."""

import gzip
import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from jaxrc._core.errors import InputError
from jaxrc.tables import _text

CLEAN = "date,a,b\n2020-01-31,0.015,-0.02\n2020-02-29,1234.5,0.04\n2020-03-31,-0.5,0.125\n"
VALUES = [[0.015, -0.02], [1234.5, 0.04], [-0.5, 0.125]]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
RNG = np.random.default_rng(0)
FLOATS = RNG.normal(size=(12, 4))
PIXELS = RNG.integers(0, 17, (12, 64)) * (np.arange(64) > 0)
MATRICES = {
    "floats": FLOATS,
    "pixels": PIXELS,
    "losses": RNG.integers(0, 2, (12, 3)),
    "gram": FLOATS @ FLOATS.T,
    "integer gram": PIXELS @ PIXELS.T,
    "products": np.outer(np.arange(1, 13), np.arange(1, 13)),
    "two rows": np.array([[1.0], [-1.0]]),
    "extremes": np.array([[1e200, 1e8 + 0.1], [-3e200, 1e8 + 0.2]]),
}


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        *(CLEAN.replace(",", separator) for separator in ["\t", ";", "|", " ", "   ", " , "]),
        *(CLEAN.replace("\n", end) for end in ["\r\n", "\r", "\n\n", ",\n", "\n,,\n", "\n# so\n"]),
        "\ufeff" + CLEAN,
        EUROPEAN,
        EUROPEAN.replace("1234", "1.234"),
        CLEAN.replace("1234.5", '"1,234.5"'),
        CLEAN.replace("0.015", "1.5%").replace("-0.02", "(2 %)").replace("-0.5", "−0.5"),
        'Returns, net of "fees", in 2020\n\n' + CLEAN,
        "Returns,,\nRows:,3,\n,,\n" + CLEAN,
        '"' + CLEAN.strip().replace(",", '","').replace("\n", '"\n"') + '"',
        CLEAN.replace("-0.02", "0.02-"),
        CLEAN.replace("date,", ""),
        "".join(f",{line}\n" for line in CLEAN.split()),
    ],
)
def test_spellings(read, text):
    table = read(text)
    assert_array_equal(table.values, VALUES, strict=True)
    assert table.names == ("a", "b")
    assert list(table.row_labels) == [x[:10] for x in CLEAN.split()[1:]]


@pytest.mark.parametrize("matrix", MATRICES.values(), ids=MATRICES)
def test_matrices(read, matrix):
    frame = pd.DataFrame(matrix)
    named = frame.add_prefix("V")
    saved = io.StringIO()
    np.savetxt(saved, matrix, header=" ".join(named.columns))
    for text, names in [
        (frame.to_csv(index=False, header=False), None),
        (frame.to_csv(), tuple(map(str, frame.columns))),
        (frame.to_csv(index=False), tuple(map(str, frame.columns))),
        (named.to_csv(index=False), tuple(named.columns)),
        (named.set_axis(frame.index.map(lambda i: str(i + 1))).to_csv(quoting=2), (*named,)),
        (saved.getvalue(), tuple(named.columns)),
    ]:
        if matrix is MATRICES["products"] and text.startswith("0,1"):
            continue  # as good a first row as any: see test_header_in_doubt
        table = read(text)
        assert_array_equal(table.values, matrix)
        assert table.names == names


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("1\n2\n", [[1], [2]]),
        ("0\n1\n", [[0], [1]]),
        ("0,1\n1,1\n0,0\n", [[0, 1], [1, 1], [0, 0]]),
        ("1,2\n3,4\n5,6\n", [[1, 2], [3, 4], [5, 6]]),
        ("1.5,2,3\n", [[1.5, 2, 3]]),
        ("1,5;2,5\n3,5;4\n", [[1.5, 2.5], [3.5, 4]]),
        ("a,b\nTrue,False\nFALSE,TRUE\n", [[1, 0], [0, 1]]),
        ("Index,Fund\n0.5,1\n0.25,2\n", [[0.5, 1], [0.25, 2]]),
        ("a,when\n0.5,2020-01-01\n0.25,2020-01-02\n", [[0.5], [0.25]]),
        ("ann,1,2\nbob,3,4\n", [[1, 2], [3, 4]]),
        ("Title,,\ndate,5,10\n2020-01-01,1,2\n2020-01-02,3,4\n", [[1, 2], [3, 4]]),
        ("date,5,10\n2020-01-01,1,2\n2020-01-02,3,4\n", [[1, 2], [3, 4]]),
        (",Unnamed: 0,date,a\n0,0,2020-01-01,7\n1,1,2020-01-02,8\n", [[7], [8]]),
        ('"a" "b"\n"1" 0.5 2\n"2" 1.5 3\n', [[0.5, 2], [1.5, 3]]),
        ("0,1,y\n0.5,1.5,1\n2.5,3.5,0\n", [[0.5, 1.5, 1], [2.5, 3.5, 0]]),
    ],
)
def test_small_tables(read, text, values):
    assert_array_equal(read(text).values, values)


def test_gzip_and_encoding(read):
    assert_array_equal(read(gzip.compress(CLEAN.encode()), name="T.CSV.GZ").values, VALUES)
    with pytest.raises(InputError, match="--encoding utf-16"):
        read(CLEAN.encode("utf-16"))
    assert_array_equal(read(CLEAN.encode("utf-16"), "--encoding utf-16").values, VALUES)


@pytest.mark.parametrize("piece", [1 << 22, 300])
def test_size_does_not_change_the_meaning(read, follow, monkeypatch, piece):
    monkeypatch.setattr(_text, "PIECE", piece)
    top = "who,a\n" + "".join(f"n{i},0.5\n" for i in range(220))
    good = {" 1.5 ": 1.5, "2%": 0.02, "($3)": -3, "TRUE": 1, "１.５": 1.5, ' "1,234.5"': 1234.5}
    text = top + "".join(f'"x\n{i}",{cell}\n,\n# 5" disk\n' for i, cell in enumerate(good))
    table = read(text)
    assert_array_equal(table.values[220:, 0], list(good.values()))
    assert table.row_labels[-1] == "x\n5"
    assert "skipped 12 blank or comment lines" in table.summary
    assert follow(text + "short\nz,1\n", "Line 246", "--lines 1-245").values.shape == (226, 1)
    assert len(read(text + "short\n", "--rows 1-226").values) == 226
    for cell in ("1_000", "0x10", "+-1", "1d5", "10²", "$"):
        with pytest.raises(InputError, match=r"at row 221 .* is not a number"):
            read(f"{top}z,{cell}\n")
    with pytest.raises(InputError, match="line 222, a quote"):
        read(top + '5" disk,1\nz,1\n')


@pytest.mark.parametrize("index", ["Date", None])
@pytest.mark.parametrize("levels", [([10, 20], [50, 100]), (["a", "b"], [0.5, 0.9]), ("pp", "AB")])
def test_several_header_rows(read, levels, index):
    frame = pd.DataFrame(
        FLOATS[:, :2],
        pd.date_range("2020-01-01", periods=12, name=index),
        pd.MultiIndex.from_arrays(list(map(list, levels)), names=["fast", "slow"]),
    )
    for flags in ("", "--header yes"):
        table = read(frame.to_csv(), flags)
        assert_array_equal(table.values, FLOATS[:, :2])
        assert table.names == tuple(f"{a} {b}" for a, b in zip(*levels, strict=True))
        assert f"{2 + bool(index)} header rows" in table.summary


@pytest.mark.lazy
def test_standard_input_and_imports():
    script = """
import sys
import jaxrc.tables as tables
assert not {"numpy", "polars", "jax"} & set(sys.modules)
print(tables.read_table("-", tables.TableOptions()).values.tolist())
assert not {"jax", "pandas", "pyarrow"} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], input=CLEAN.encode(), capture_output=True)
    assert (done.stderr, done.stdout.decode().strip()) == (b"", str(VALUES))
