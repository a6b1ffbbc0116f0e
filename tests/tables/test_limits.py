"""Wide tables are read, and files past a limit are refused before they are loaded."""

import gzip
import io
import sys

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from jaxrc._core.errors import InputError
from jaxrc.tables import TableOptions, _limits, _text, read_table, stream_table


def test_a_wide_table_with_long_lists_of_columns(tmp_path):
    x = np.random.default_rng(0).integers(-500, 5000, (7, 6000)) + 0.25
    names = [f"g{j}" for j in range(x.shape[1])]
    path = str(tmp_path / "x.csv")
    np.savetxt(path, x, "%.2f", ",", header=",".join(names), comments="")
    chosen = [*names[:2999:-1], *(f"{j}-" for j in range(1, 500))]
    table = read_table(path, TableOptions(columns=chosen, drop_columns=names[:1000]))
    assert_array_equal(table.values, np.hstack([x[:, :2999:-1], x[:, 1000:3000]]))


def test_parquet_with_nested_columns(tmp_path, options):
    path, x = str(tmp_path / "x.parquet"), np.random.default_rng(0).normal(size=(9, 5))
    nested = pl.Series("s", [{"p": 1, "q": [2, 3]}] * 9)
    pl.DataFrame(x, schema=list("aAbcd")).insert_column(1, nested).write_parquet(path)
    table = read_table(path, options("--drop-columns s"))
    assert_array_equal(table.values, x)
    assert table.names == tuple("aAbcd")
    assert_array_equal(
        np.vstack([*stream_table(path, options("--drop-columns s"), 12).chunks()]), x
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (lambda: b"1," * 500_000 + b"1\n", "500,000 columns"),
        (lambda: b"1,2\n" * 300 + b"1 " * 2**24, "characters in a line"),
        (lambda: bytes(2**24 + 1), "characters in a line"),
    ],
)
def test_text_that_is_too_wide(read, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text())


@pytest.mark.parametrize("piece", [b"\n", b"\r", b"0,", b"0,1\n", b"\0"])
def test_gzip_bombs(read, monkeypatch, piece):
    monkeypatch.setattr(_limits, "UNPACKED_BYTES", 2**20)
    monkeypatch.setattr(_limits, "LINE_CHARACTERS", 2**18)
    monkeypatch.setattr(_text, "PIECE", 2**16)
    bomb = gzip.compress(b"1,2\n3,4\n" * 100) + gzip.compress(piece * 2**16) * 100
    with pytest.raises(InputError, match="more than the limit"):
        read(bomb, name="x.gz")
    if piece[-1] in b"\r\n":
        assert read(bomb, "--lines 1-2 --header no", name="x.gz").values.shape == (2, 2)


@pytest.mark.parametrize(
    ("limit", "name", "flags", "cause"),
    [
        ("UNPACKED_BYTES", "x.npz", "", "once unpacked"),
        ("UNPACKED_BYTES", "x.parquet", "", "once unpacked"),
        ("COLUMNS", "x.parquet", "", "2 columns"),
        ("FOOTER_BYTES", "x.parquet", "", "row groups"),
        ("COLUMNS", "x.npz", "--label 1", "2 columns"),
    ],
)
def test_binary_files(tmp_path, monkeypatch, options, limit, name, flags, cause):
    x = np.full((50_000, 3), 0.5)
    np.savez_compressed(tmp_path / "x.npz", x)
    pl.DataFrame(x).write_parquet(tmp_path / "x.parquet")
    assert len(read_table(str(tmp_path / name), options(flags)).values) == len(x)
    monkeypatch.setattr(_limits, limit, 2)
    with pytest.raises(InputError, match=cause):
        read_table(str(tmp_path / name), options(flags))


def test_an_endless_pipe_is_refused_but_no_file_behind_it(monkeypatch):
    class Endless(io.BytesIO):
        def read(self, size):
            return b"1\n" * 9

    monkeypatch.setattr(_limits, "PIPE_BYTES", 10)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"0.5\n" * 9)))
    assert read_table("-", TableOptions(rows=["2-5e0"])).values.shape == (4, 1)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(Endless()))
    with pytest.raises(InputError, match="pipe is limited"):
        read_table("-", TableOptions())
