"""What could be misread is refused, with flags that then give the right table."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from jaxrc._core.errors import InputError
from jaxrc.tables import TableOptions, read_table

MONTHLY = "192607,  2.96, -2.30\r\n192608,  2.64, -1.40\r\n192609,  0.36, -1.32\r\n"
ANNUAL = "  1927, 29.47, -2.46\r\n  1928, 35.39,  4.20\r\n"
MONTHS = [[2.96, -2.3], [2.64, -1.4], [0.36, -1.32]]
GAPS = ",a,b\n2020-01-31,,1\n2020-02-29,2,3\n2020-03-31,NA,5\n2020-04-30,4,8\n"


def test_second_table_and_footer(follow):
    text = f"From 202102.\r\n\r\n,M,S\r\n{MONTHLY}\r\n Annual \r\n,M,S\r\n{ANNUAL}\r\n(c) 2021\r\n"
    table = follow(text, "Line 8", "--lines 1-7")
    assert_array_equal(table.values, MONTHS)
    assert list(table.row_labels) == ["192607", "192608", "192609"]
    table = follow(text, "Line 13", "--lines 8-12", given="--lines 8-")
    assert_array_equal(table.values, [[29.47, -2.46], [35.39, 4.2]])


@pytest.mark.parametrize(
    ("tail", "flags"),
    [
        (ANNUAL, "--rows 1-3"),
        ("Total,5.96,-5.02\r\n", "--rows 1-3"),
        (",5.96,-5.02\r\n", "--rows 1-3"),
        ("Source: CRSP,,\r\n", "--rows 1-3"),
        (",M,S\r\n" + ANNUAL, "--lines 1-4"),
        ("192610,1\r\n", "--lines 1-4"),
    ],
)
def test_appended_rows(follow, tail, flags):
    assert_array_equal(follow(",M,S\r\n" + MONTHLY + tail, "", flags).values, MONTHS)


def test_dates_as_numbers_then_codes(read, follow):
    text = "Missing: -99.99 or -999.\n\n Monthly\nX1,Food ,Soda\n" + MONTHLY
    text += "192610,-99.99,1\r\n192611,-99.99,-999\r\n"
    flags = "--missing-codes=-99.99,-999 --missing drop-rows"
    with pytest.raises(InputError, match=r"'X1'.*'192607', '192608'.*--first-column labels"):
        read(text)
    table = follow(text, "-99.99 appears 2 times", flags, given="--first-column labels")
    assert_array_equal(table.values, MONTHS)
    assert table.names == ("Food", "Soda")
    assert "3 missing cells; dropped 2 of 5 rows" in table.summary


@pytest.mark.parametrize(
    "column", [[0, 1, 2], [1990, 1991, 1992], [20200103, 20200102, 20200101], range(70, 170, 10)]
)
def test_leading_column_in_doubt(follow, column):
    text = "".join(f"{key},{i % 2}.5\n" for i, key in enumerate(column))
    assert follow(text, "column 1", "--first-column labels").values.shape == (len(column), 1)
    assert_array_equal(follow(text, "column 1", "--first-column data").values[:, 0], column)


@pytest.mark.parametrize(
    "text",
    [
        "0,1,2\n3,4,5\n6,7,8\n",
        "5,10,20\n0.1,0.2,0.3\n0.4,0.5,0.6\n",
        "1.5,x,2\n1,2,3\n4,5,6\n",
        "20,10,10\n0.1,0.2,0.3\n0.4,0.5,0.6\n",
        "item,1,5,9\nq1,1,0,1\nq2,0,0,1\n",
    ],
)
def test_header_in_doubt(follow, text):
    assert follow(text, "Line 1", "--header yes").values.shape == (2, 3)


@pytest.mark.parametrize(
    ("text", "cause", "flags", "values"),
    [
        ("a,b\n1,2\n3,x\n5,6\n", "'x' at row 2, column 2 ('b')", "--rows 1-1,3-", [[1, 2], [5, 6]]),
        ("a,b\nkg,m\n1,2\n3,4\n", "Line 2 ('kg, m')", "--rows 2-", [[1, 2], [3, 4]]),
        ("a,it's b\n1,x\n3,y\n", "'x' at row 1", "--drop-columns 'it'\"'\"'s b'", [[1], [3]]),
        ("a;b\n1;1,234\n3;5,678\n", "'1,234'", "--decimal comma", [[1, 1.234], [3, 5.678]]),
        ("a\n1,5\n2,25\n", "one number or two", "--separator semicolon", [[1.5], [2.25]]),
        ("1,05\n2,25\n", "one number or two", "--separator semicolon", [[1.05], [2.25]]),
        ("a,b\n2 kg,1\n3 kg,2\n", "'a'", "--first-column labels", [[1], [2]]),
        ("1,2\n1,2,3\n4,5,6\n", "Line 1", "--lines 2-", [[1, 2, 3], [4, 5, 6]]),
        ("a,b\n1,5,2,5\n3,5,4,5\n", "Line 1", "--lines 2-", [[1, 5, 2, 5], [3, 5, 4, 5]]),
        ("a\n1\n-999\n-999\n", "-999 appears 2", "--keep-codes", [[1], [-999], [-999]]),
        ("a\n1\ninf\n", "row 2", "--missing-codes=inf,-inf --missing drop-rows", [[1]]),
        ('a\n1\n""\n2\n', "row 2", "--missing drop-rows", [[1], [2]]),
        ("a,b\n,\n1,\n2,3\n", "row 1, column 2", "--missing drop-rows", [[2, 3]]),
        ("d,a\n2020-01-01,1\n2020-01-02,2\n,3\n", "Row 3", "--rows 1-2", [[1], [2]]),
        (GAPS, "2 of 4 rows", "--missing drop-rows", [[2, 3], [4, 8]]),
        (GAPS, "1 of 2 columns", "--missing drop-columns", [[1], [3], [5], [8]]),
        (GAPS, "2 missing cells", "--missing zero", [[0, 1], [2, 3], [0, 5], [4, 8]]),
        (GAPS, "row 1 ('2020-01-31')", "--missing mean", [[3, 1], [2, 3], [3, 5], [4, 8]]),
    ],
)
def test_suggested_flags(follow, text, cause, flags, values):
    assert_array_equal(follow(text, cause, flags).values, values)


def test_sparse_first_rows_are_no_titles(follow):
    text = "d,a,b\n2020-01,1,\n2020-02,x,\n2020-03,2,3\n"
    table = follow(text, "'x' at row 2", "--drop-columns a", given="--missing zero")
    assert_array_equal(table.values, [[0], [0], [3]])


def test_several_leading_columns(follow):
    text = ",year,month,a\n0,1990,1,0.5\n1,1990,2,0.25\n"
    assert follow(text, "'year'", "--first-column data").names == ("year", "month", "a")
    given = "--first-column labels"
    assert follow(text, "'month'", "--drop-columns month", given).names == ("a",)
    assert follow(text, "'month'", "--columns 3-", given).names == ("month", "a")


def test_trouble_far_below_the_head(follow):
    text = "a,b\n" + "0.5,1\n" * 300
    assert follow(text + "0.5,x\n", "row 301", "--rows 1-300").values.shape == (300, 2)
    assert follow(text + "\nThe end\n", "Line 303", "--lines 1-302").values.shape == (300, 2)


def test_codes_within_the_range_of_the_data_are_data(read):
    assert_array_equal(read("-99\n80\n-99\n-70\n").values[:, 0], [-99, 80, -99, -70])


def test_choosing(read):
    text = "a,b,c,y\n1,2,3,no\n4,5,6,yes\n7,8,9,\n"
    table = read(text, "--label Y --columns c,1-2 --drop-columns b --missing drop-rows")
    assert_array_equal(table.values, [[3, 1], [6, 4]])
    assert_array_equal(table.labels, [-1, 1])
    assert table.names == ("c", "a")
    assert "'no' as -1, 'yes' as +1" in table.summary
    table = read(text, "--label 1 --columns 2 --rows 1,3-")
    assert_array_equal(np.c_[table.labels, table.values], [[1, 2], [7, 8]])


@pytest.mark.parametrize(
    ("text", "flags", "cause"),
    [
        ("", "", "No numbers"),
        ("a,b\n", "", "No numbers"),
        ("1,2\n", "--header yes", "no rows"),
        ("a,b\n1,2\n", "--label z", "'a', 'b'"),
        ("a,a\n1,2\n", "--label a", "Columns 1, 2"),
        ("a,b\n1,2\n", "--columns 3", "2 columns"),
        ("a,b\n1,2\n", "--rows 1-5", "past the end"),
        ("a,b\n1,2\n", "--rows 0", "counting from 1"),
        ("a,d\n1,2020-01-31\n", "--columns a,d", "'2020-01-31' at row 1"),
        ("a\n1\n", "--label a", "No column"),
        ("a,y\n1,x\n2,0.5\n3,1.5\n", "--label y", "'x' at row 1"),
        ("a,y\n1,Red\n2,red.\n3,blue\n", "--label y", "'Red', 'red.' differ only in case"),
        ("+1 1:0.5 3:1\n-1 2:0.25\n", "", "libsvm.*load_svmlight_file"),
        ("% Toy\n@RELATION toy\n@data\n1,2\n", "", "--input-format arff"),
        ('{"a": 1}\n', "", "--input-format jsonl"),
        ("1\n", "--sheet a", "only for"),
        ("a,y\n1,1\n2,\n", "--label y --missing zero", "never filled"),
        ("a,y\n1,1\n2,-999\n", "--label y", "-999 appears"),
        ("a,b\n1,\n,2\n", "--missing drop-rows", "leaves nothing"),
        ("1\n", "--encoding nonesuch", "nonesuch"),
        ("1\n", "--input-format gzip", "gzip"),
        ("1\n", "--input-format parquet", "table.csv"),
        ("1\n", "--input-format npy", "table.csv"),
        ("1\n", "--input-format npz", "zip"),
        ("1\n", "--input-format excel", "as excel"),
        ("1\n", "--input-format jsonl", "as jsonl"),
        ("1\n", "--input-format arff", "ARFF"),
    ],
)
def test_bad_input(read, text, flags, cause):
    with pytest.raises(InputError, match=cause):
        read(text, flags)


@pytest.mark.parametrize(
    ("labels", "use", "expected", "note"),
    [
        ("3 1 2 1", "classes", [2, 0, 1, 0], "1 as 0, 2 as 1, 3 as 2"),
        ("10 9 300 9", "classes", [1, 0, 2, 0], "9 as 0, 10 as 1, 300 as 2"),
        ("b é a e\u0301", "any", [1, 2, 0, 2], "'a' as 0, 'b' as 1, 'é' as 2"),
        ("no yes", "indices", [0, 1], "'no' as 0, 'yes' as 1"),
        ("4 2 4", "signs", [1, -1, 1], "2 as -1, 4 as +1"),
        ("0 0", "signs", [0, 0], "('y')."),
        ("4 2 7", "numbers", [4, 2, 7], "('y')."),
        ("4 2 7", "indices", [4, 2, 7], "('y')."),
        ("4 2 7", "signs", None, "two classes, but y holds 2, 4, 7"),
        ("a b c", "numbers", None, "needs numbers or two classes"),
        ("0.1 0.4 0.2", "classes", None, "regression target"),
    ],
)
def test_classes_are_the_distinct_labels(read, labels, use, expected, note):
    text = "a,y\n" + "".join(f"0.5,{label}\n" for label in labels.split())
    if expected is None:
        with pytest.raises(InputError, match=note):
            read(text, "--label y", y=use)
    else:
        table = read(text, "--label y", y=use)
        assert table.labels.tolist() == expected
        assert note in table.summary


def test_pandas_numbering_is_pointed_out(read):
    assert "line 1 taken for data (if not, pass --header yes)" in read("0,1\n1,1\n").summary
    assert "line 1 taken for names (if not, pass --header no)" in read("0,1\n0.5,1.5\n").summary


def test_control_characters_are_escaped(read):
    summary = read("\x1b[2Jwho,a\nann,1\n").summary
    assert summary.isprintable()
    assert "\\x1b[2Jwho" in summary
    with pytest.raises(InputError) as error:
        read("a,\x1b]b\n1,2\n3,\x07\n", name="\x1b.csv")
    assert str(error.value).isprintable()


@pytest.mark.parametrize(
    ("text", "rows", "expected"),
    [
        (",r,r\n,5,10\n0,0.5,1.5\n1,2.5,0.1\n", "2-", [[0.5, 1.5], [2.5, 0.1]]),
        ("f,5,9\ns,0.5,0.9\n0,0.5,1.5\n1,2.5,0.1\n", "2-", [[0.5, 1.5], [2.5, 0.1]]),
        ("d,a\n,50\n2020-01-01,0.5\n2020-01-02,0.1\n", "2-", [[0.5], [0.1]]),
        ("a,b\n10,20\n" + "0.5,0.1\n" * 6, "2-", [[0.5, 0.1]] * 6),
        ("0,1,2\n0.5,1.5,2.5\n0,1,2\n0.1,0.2,0.3\n", "1-1", [[0.5, 1.5, 2.5]]),
    ],
)
def test_further_lines_of_numeric_names_are_not_data(tmp_path, text, rows, expected):
    (path := tmp_path / "x.csv").write_text(text)
    first = "labels" if text[0] == "f" else "auto"
    with pytest.raises(ValueError, match=f"--rows {rows} "):
        read_table(str(path), TableOptions())
    assert (
        read_table(str(path), TableOptions(rows=[rows], first_column=first)).values.tolist()
        == expected
    )
