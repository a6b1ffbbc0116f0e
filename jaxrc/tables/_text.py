"""Delimited text, plain or gzipped."""

import gzip
import os
import re
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, compress, islice
from typing import IO

import numpy as np

from jaxrc._core.errors import InputError
from jaxrc.tables import _duck, _limits
from jaxrc.tables._cells import MISSING, is_number, parse
from jaxrc.tables._dialect import Dialect, Row, find_dialect, split
from jaxrc.tables._raw import RawTable
from jaxrc.tables._words import END, count, quote, span
from jaxrc.tables.options import TableOptions

BULK_BYTES = 4 << 20  # a smaller file is read before DuckDB has started
_BULK_COLUMNS = 10_000  # DuckDB's time grows with the square of the columns


def raw_text(path: str, zipped: bool, options: TableOptions) -> RawTable:
    """The table in a text file."""
    wanted = span(options.lines or "1-", "lines")
    last_row = max(span(text, "rows").stop for text in options.rows or ["1-"])
    try:
        "a".encode(options.encoding)
    except LookupError as error:
        raise InputError(f"--encoding {quote(options.encoding)} is no text encoding.") from error
    size = _unpacked_size(path, wanted.stop) if zipped else os.path.getsize(path)
    with (gzip.open if zipped else open)(path, "rt", encoding=options.encoding) as file:
        lines = islice(_lines(file), wanted.start, wanted.stop)
        head = _head(lines)
        dialect = find_dialect(head, wanted.start, options)
        body = head[dialect.start - 1 - wanted.start :]
        columns, blank = None, 0
        if size >= BULK_BYTES and len(dialect.numeric) <= _BULK_COLUMNS and wanted.stop == END:
            columns = _read_in_bulk(path, zipped, dialect, body, options)
        if columns is None:
            rows = split(chain(body, lines), dialect.separator, dialect.start - 1)
            columns, blank = _read_rows(rows, dialect, wanted.start + 1, last_row)

    if dialect.names and not options.rows:
        _check_repeated_names(dialect.names, columns)
    notes = list(dialect.notes)
    if options.lines:
        notes.insert(0, f"lines {options.lines}")
    if blank:
        notes.append(f"skipped {count(blank, 'blank or comment line')}")
    # Margins and trailing separators leave columns with no name and nothing in them.
    names = dialect.names or [""] * len(columns)
    kept = [
        bool(name) or not (_is_empty(column[:1]).all() and _is_empty(column).all())
        for name, column in zip(names, columns, strict=True)
    ]
    if any(kept) and not all(kept):
        notes.append(f"skipped {count(kept.count(False), 'empty column')}")
        columns, names = list(compress(columns, kept)), list(compress(names, kept))
    return RawTable(
        len(columns),
        len(columns[0]),
        dialect.names and names,
        lambda: iter([columns]),
        tuple(notes),
    )


def _unpacked_size(path: str, last_line: int) -> int:
    """The bytes of gzipped text, as far as about `last_line`. Refuses it if they are too many."""
    size = lines = inside = 0
    with gzip.open(path) as file:
        while lines < last_line and (piece := file.read(1 << 20)):
            codes = np.frombuffer(piece, np.uint8)
            within = (codes - 45 < 13) | (codes - 65 < 58)  # a letter or part of a number
            size += len(piece)
            lines += max(int(np.count_nonzero(codes == end)) for end in b"\n\r")
            inside += int(np.count_nonzero(within))
            # Any other byte may end a cell, which is held twice. A line costs eight cells' time.
            cost = max(size, 16 * (size - inside), 128 * lines)
            _limits.check_unpacked(path, cost, "Unpack it with gunzip first.")
    return size


def _lines(file: IO[str]) -> Iterator[str]:
    limit = _limits.LINE_CHARACTERS
    for number, line in enumerate(iter(partial(file.readline, limit + 1), ""), 1):
        if len(line) > limit:
            raise InputError(
                f"Line {number:,} is longer than the limit of {limit:,} characters. A text table "
                f"has one row on each line. {_limits.USE_NPY}"
            )
        yield line


def _head(lines: Iterator[str]) -> list[str]:
    """The lines that the dialect is judged from: 200 short ones, 30 long ones or 5 huge ones."""
    head, size, huge = [], 0, 0
    for line in lines:
        head.append(line)
        size, huge = size + len(line), huge + (len(line) > 1 << 16)
        enough = len(head) == 200 or (len(head) == 30 and size >= 1 << 16)
        if enough or (huge >= 5 and size > 1 << 21):
            break
    return head


def _read_in_bulk(
    path: str, zipped: bool, dialect: Dialect, body: list[str], options: TableOptions
) -> list[np.ndarray] | None:
    """The columns by DuckDB, or None if some row needs reading, or explaining, cell by cell."""
    if options.encoding not in ("utf-8", "utf-8-sig"):
        return None
    query = """FROM read_csv(?, columns = ?, delim = ?, skip = ?, decimal_separator = ?,
        compression = ?, nullstr = ?, auto_detect = false, header = false, quote = '"',
        escape = '"', hive_partitioning = false)"""
    first, _ = _read_rows(split(body, dialect.separator, dialect.start - 1), dialect, 1, 1)
    if any(isinstance(column[0], str) for column in compress(first, dialect.numeric)):
        return None
    types = {f"c{j}": _sql_type(column[0]) for j, column in enumerate(first)}
    settings = [
        dialect.separator,
        dialect.start - 1,
        dialect.mark or ".",
        "gzip" if zipped else "none",
    ]
    # Padding would pass for empty cells between spaces.
    missing = [word for word in MISSING if word or dialect.separator != " "]
    try:
        with _duck.connect(path) as (connection, pattern):
            columns = _duck.fetch(connection.execute(query, [pattern, types, *settings, missing]))
    except InputError:
        return None
    # Stray quotes in a title can make DuckDB start on another line, and it keeps rows like ",,,".
    ours, theirs = ([c[:1] for c in side if c.dtype == float] for side in (first, columns))
    blank = np.flatnonzero(_is_empty(columns[0]))
    for column in columns[1:]:
        blank = blank[_is_empty(column[blank])]
    return columns if np.array_equal(ours, theirs, equal_nan=True) and not blank.size else None


def _check_repeated_names(names: list[str], columns: list[np.ndarray]) -> None:
    """Names that are numbers, as pandas makes them, pass for data where a table was appended."""
    pairs = [(parse(n), c) for n, c in zip(names, columns, strict=True) if n and c.dtype == float]
    if len(pairs) < 2 or not all(is_number(name) for name, _ in pairs):
        return
    rows = np.flatnonzero(pairs[0][1] == pairs[0][0])
    for name, column in pairs[1:]:
        rows = rows[column[rows] == name]
    if rows.size and any(column[0] != np.rint(column[0]) for _, column in pairs):
        raise InputError(
            f"Row {rows[0] + 1} repeats the column names, so a second table may start there. Pass "
            f"--rows 1-{rows[0]} for the rows above it, or --rows 1- if it is data."
        )


def _is_empty(column: np.ndarray) -> np.ndarray:
    return column == "" if column.dtype == object else np.isnan(column)


def _sql_type(cell: float | str) -> str:
    """The type of a column that starts with this cell. Times are far cheaper than their text."""
    if not isinstance(cell, str):
        return "DOUBLE"
    iso = re.fullmatch(r"\d{4}-\d\d-\d\d( [\d:]{8})?", cell)
    return "VARCHAR" if not iso else "TIMESTAMP" if iso[1] else "DATE"


def _read_rows(
    rows: Iterable[Row], dialect: Dialect, first_line: int, limit: int
) -> tuple[list[np.ndarray], int]:
    """The columns of the first `limit` rows, and the number of blank lines among them."""
    numeric, width = dialect.numeric, len(dialect.numeric)
    numbers = array("d")
    texts: dict[int, list[str]] = {j: [] for j in range(width) if not numeric[j]}
    strays: dict[int, dict[int, str]] = defaultdict(dict)
    places = list(compress(range(width), numeric))
    height, end = 0, dialect.start - 1
    for line, cells in rows:
        if not cells:
            continue
        if len(cells) < width or any(map(str.strip, cells[width:])):
            raise _stray_line(line, cells, width, first_line, end)
        try:
            if dialect.mark == ",":
                raise ValueError  # float would take the point in 1.234 for the decimal mark
            numbers.fromlist(list(map(float, compress(cells, numeric))))
        except ValueError:
            values = [parse(cells[j], dialect.mark) for j in places]
            words = {j: v for j, v in zip(places, values, strict=True) if isinstance(v, str)}
            if height and len(words) > 1 and not any(is_number(parse(v, ".")) for v in cells):
                raise _stray_line(line, cells, width, first_line, end) from None
            for j, word in words.items():
                strays[j][height] = word
            numbers.extend(np.nan if isinstance(value, str) else value for value in values)
        for j, text in texts.items():
            text.append(cells[j])
        height, end = height + 1, line
        if height == limit:
            break
    columns = dict(zip(places, np.array(numbers).reshape(height, len(places)).T, strict=True))
    columns |= {j: np.array(text, dtype=object) for j, text in texts.items()}
    for j, words in strays.items():
        columns[j] = columns[j].astype(object)
        columns[j][list(words)] = list(words.values())
    return [columns[j] for j in range(width)], end - dialect.start + 1 - height


def _stray_line(line: int, cells: list[str], width: int, first_line: int, end: int) -> InputError:
    """The refusal of a line that is no row of the table, which ended on line `end`."""
    text = quote(", ".join(cell.strip() for cell in cells))
    if len(cells) != width and any(is_number(parse(cell)) for cell in cells):
        cause = f"has {count(len(cells), 'cell')}, where the rows above have {width:,}"
    else:
        cause = "starts a second table or a footer"
    return InputError(
        f"Line {line} ({text}) {cause}. Pass --lines {first_line}-{end} to read the table above "
        f"it, or --lines {line}- for what follows."
    )
