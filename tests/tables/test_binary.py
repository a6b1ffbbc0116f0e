"""Files other than delimited text, and file names."""

import datetime

import numpy as np
import openpyxl
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxrc._core.errors import InputError
from jaxrc.tables import read_table, stream_table

X = np.random.default_rng(0).normal(size=(50, 3))


def test_npy_stays_mapped(tmp_path, options):
    path = str(tmp_path / "x.npy")
    np.save(path, np.array([1, np.nan, 3], np.float32))
    table = read_table(path, options("--rows 2-"))
    assert isinstance(table.values, np.memmap)
    assert_array_equal(table.values, np.array([[np.nan], [3]], np.float32), strict=True)


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint8, np.float16, np.float32])
def test_npy_options_keep_the_dtype(tmp_path, options, dtype):
    path, x = str(tmp_path / "x.npy"), np.arange(30).reshape(10, 3).astype(dtype)
    np.save(path, x)
    table = read_table(path, options("--label 3 --missing mean"))
    assert_array_equal(table.values, x[:, :2], strict=True)
    assert_array_equal(table.labels, x[:, 2])


def test_codes_stored_as_float32(tmp_path, options):
    path = str(tmp_path / "x.npy")
    np.save(path, np.array([1, -99.99, -99.99], np.float32))
    with pytest.raises(InputError, match=r"--missing-codes=-99\.99"):
        read_table(path, options("--missing zero"))
    table = read_table(path, options("--missing zero --missing-codes=-99.99"))
    assert_array_equal(table.values, [[1], [0], [0]])


@pytest.mark.parametrize("x", [np.array([{}]), np.ones((2, 2, 2)), np.ones(2, complex), []])
def test_arrays_that_are_no_tables(tmp_path, options, x):
    np.save(tmp_path / "x.npy", x)
    np.savez(tmp_path / "x.npz", x)
    for name in ("x.npy", "x.npz"):
        with pytest.raises(InputError):
            read_table(str(tmp_path / name), options(""))


def test_npz(tmp_path, options):
    path = str(tmp_path / "x.npz")
    np.savez_compressed(path, x=X, y=X[:, 0])
    with pytest.raises(InputError, match="--array x, --array y"):
        read_table(path, options(""))
    assert_array_equal(read_table(path, options("--array x")).values, X)


def test_parquet_names_stay_text(tmp_path, options):
    path, names = str(tmp_path / "x.parquet"), ('a"); --', "*", "file_row_number")
    pl.DataFrame(X, schema=names).write_parquet(path)
    table = read_table(path, options(""))
    assert_array_equal(table.values, X)
    assert table.names == names


def test_parquet_types_and_pandas_index(tmp_path, options):
    path = str(tmp_path / "x.parquet")
    days = [datetime.date(2020, 1, 1), datetime.date(2020, 1, 2)]
    frame = pl.DataFrame({"d": days, "a": 1.5, "b": [True, False], "c": "2.5", "k": [0, 1]})
    frame = frame.cast({"a": pl.Decimal(4, 2)})
    frame.write_parquet(path, metadata={"pandas": '{"index_columns": ["k"]}'})
    table = read_table(path, options(""))
    assert_array_equal(table.values, [[1.5, 1, 2.5], [1.5, 0, 2.5]])
    assert list(table.row_labels) == ["2020-01-01", "2020-01-02"]


def test_parquet_stream(tmp_path, options):
    path, x = str(tmp_path / "x.parquet"), X.copy()
    x[40:48, 0] = np.nan
    frame = pl.DataFrame(x, schema=["a", "b", "y"]).fill_nan(None)
    frame.insert_column(0, pl.Series("who", [f"n{i}" for i in range(50)]))
    frame.write_parquet(path, row_group_size=7)
    with pytest.raises(InputError, match=r"8 missing cells.*row 41 \('n40'\)"):
        stream_table(path, options(""), chunk_cells=40)
    flags = "--label y --columns b,a --rows 13-"
    stream = stream_table(path, options(flags + " --missing drop-rows"), chunk_cells=40)
    kept = np.delete(x, np.s_[40:48], axis=0)[12:]
    assert (stream.shape, stream.names) == ((30, 2), ("b", "a"))
    assert_array_equal(stream.labels, kept[:, 2])
    for _ in range(2):
        chunks = list(stream.chunks())
        assert max(map(len, chunks)) == 10
        assert_array_equal(np.concatenate(chunks), kept[:, [1, 0]])
    stream = stream_table(path, options(flags + " --missing mean"), chunk_cells=40)
    assert_allclose(np.concatenate(list(stream.chunks()))[28:36, 1], kept[:, 0].mean())


@pytest.mark.parametrize("name", ["t*", "t[1]", "t?", "it's", "k=1/t"])
def test_a_path_is_one_file(tmp_path, options, name):
    (tmp_path / "k=1").mkdir()
    pl.DataFrame({"a": [2.0]}).write_parquet(tmp_path / "t1.parquet")
    with open(tmp_path / f"{name}.parquet", "wb") as file:
        pl.DataFrame({"a": [1.0]}).write_parquet(file)
    assert_array_equal(read_table(str(tmp_path / f"{name}.parquet"), options("")).values, [[1]])


def test_absent_file(tmp_path, options):
    with pytest.raises(InputError, match="No such file"):
        read_table(str(tmp_path / "*.parquet"), options(""))


def test_a_sheet_is_read_like_text(tmp_path, options):
    path, book = str(tmp_path / "x.XLSX"), openpyxl.Workbook()
    rows = [[datetime.date(2020, 1, 1 + i), *row] for i, row in enumerate(X[:4].tolist())]
    rows[1][2] = "#N/A"
    for row in ([], ["Returns"], [], ["date", 10, 'a, "b"', "c\nd"], *rows):
        book.active.append([None, *row])
    book.create_sheet("empty"), book.create_sheet("hidden").append([1])
    book["hidden"].sheet_state = "hidden"
    book.save(path)
    table = read_table(path, options("--missing drop-rows"))
    assert_allclose(table.values, X[[0, 2, 3]], rtol=1e-15)
    assert (table.names, table.row_labels[0]) == (("10", 'a, "b"', "c d"), "2020-01-01")
    assert len(read_table(path, options("--lines 4-5")).values) == 1
    sheet = book.create_sheet("my errors")
    sheet.append([0.5, 1]), sheet.append([0.25, "#DIV/0!"])
    book.save(path)
    with pytest.raises(InputError, match="--sheet Sheet, --sheet 'my errors'"):
        read_table(path, options(""))
    with pytest.raises(InputError, match="'#DIV/0!' at row 2"):
        read_table(path, options("--sheet 'my errors' --missing keep"))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("x.jsonl", '\ufeff{"a": 1, "y": "no"}\n{"y": "yes", "a": 0.5, "b": true}\n'),
        (
            "x.arff",
            "% Toy\n@relation t\n@attribute a numeric\n@attribute y {no,yes}\n"
            "@attribute b numeric\n@attribute d date yyyy-MM\n"
            "@data\n1,no,?,2020-01\n0.5,yes,1,2020-02",
        ),
    ],
)
def test_json_lines_and_arff(read, name, text):
    table = read(text, "--label y --missing keep", name)
    assert_array_equal(table.values, [[1, np.nan], [0.5, 1]])
    assert (table.names, table.labels.tolist()) == (("a", "b"), [-1, 1])
