"""Apply the options and the checks to a table of any format, a chunk of rows at a time."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import compress

import numpy as np

from jaxrc._core.errors import InputError
from jaxrc._core.text import printable
from jaxrc.tables._cells import is_number, parse
from jaxrc.tables._columns import Roles, assign_roles, check_tail, show, spelled
from jaxrc.tables._missing import Census, matches
from jaxrc.tables._raw import RawTable
from jaxrc.tables._words import END, count, listing, quote, span
from jaxrc.tables.options import TableOptions


@dataclass(frozen=True)
class TableStream:
    """A checked table. Each call of `chunks()` yields its rows afresh, as 2-D arrays.

    The other fields are as in `Table`.
    """

    shape: tuple[int, int]
    names: tuple[str, ...] | None
    chunks: Callable[[], Iterator[np.ndarray]]
    labels: np.ndarray | None
    summary: str


@dataclass(frozen=True)
class _Chunk:
    """Some chosen rows: their numbers in the table, from 1, and every column."""

    rows: np.ndarray | range
    columns: list[np.ndarray]


def summarise(shape: tuple[int, ...], notes: list[str]) -> str:
    """What was read, in a line."""
    size = f"Read {count(shape[0], 'row')} of {count(shape[1], 'column')}"
    return printable("; ".join([size, *notes]) + ".")


def row_spans(options: TableOptions, height: int) -> list[range]:
    """The 0-based ranges that --rows asks for."""
    spans = [span(text, "rows") for text in options.rows or ["1-"]]
    if not height:
        raise InputError("The table has no rows.")
    if any(rows.start >= height or height < rows.stop < END for rows in spans):
        raise InputError(f"--rows goes past the end of the table's {count(height, 'row')}.")
    return spans


def select(
    raw: RawTable, options: TableOptions, dtype: np.dtype
) -> tuple[TableStream, Callable[[], np.ndarray | None]]:
    """Check the table in one pass, and say how to read its values and its row labels in others."""
    sample = [spelled(column[:1000].copy()) for column in next(_chosen_rows(raw, options)).columns]
    reader = _Reader(raw, assign_roles(raw, sample, options), options)
    roles = reader.roles
    census = Census(len(roles.data))
    labels, complete = [], []
    for chunk in _chosen_rows(raw, options):
        if roles.index and not options.rows and chunk.rows[-1] == raw.height:
            for j in roles.index:
                check_tail(sample[j], chunk.columns[j], chunk.rows)
        columns = reader.numbers(chunk, roles.data)
        complete.append(census.add(columns, sums=options.missing == "mean"))
        if np.isinf(census.largest).any():
            raise InputError(
                f"The value at {reader.first(chunk, columns, np.isinf)} is infinite. Correct it, "
                "or pass --missing-codes=inf,-inf --missing drop-rows."
            )
        if not census.first_gap and not complete[-1].all():
            census.first_gap = reader.first(chunk, columns, np.isnan)
        if roles.label is not None:
            labels.append(_Chunk(chunk.rows, [spelled(chunk.columns[roles.label])]))
    census.check(options)

    notes = [f"rows labelled by {raw.describe(j)}" for j in roles.index]
    keep = np.concatenate(complete) | (options.missing != "drop-rows")
    y = None
    if roles.label is not None:
        y, note = reader.labels(labels, roles.label)
        keep &= ~np.isnan(y)
        y = y[keep]
        notes.append(note)
    notes += raw.notes
    if options.rows:
        notes.append(f"only rows {','.join(options.rows)}")
    if left_out := raw.width - len(roles.data) - len(roles.index) - (y is not None):
        notes.append(f"left out {count(left_out, 'column')}")
    present = census.rows - census.missing
    needed = {"drop-columns": census.rows, "mean": 1}.get(options.missing, 0)
    data = list(compress(roles.data, present >= needed))
    shape = int(keep.sum()), len(data)
    notes += _missing_notes(census, options, census.rows - shape[0], len(roles.data) - shape[1])
    if 0 in shape:
        raise InputError(
            f"--missing {options.missing} leaves nothing. Choose another policy, or leave out the "
            f"emptiest column with {reader.drop_flag(roles.data[present.argmin()])}."
        )
    fill = (census.total / np.maximum(present, 1))[present >= needed]
    fills = options.missing in ("zero", "mean") and census.missing.any()

    def chunks() -> Iterator[np.ndarray]:
        start = 0
        for chunk in _chosen_rows(raw, options):
            values = _stack(reader.numbers(chunk, data), dtype)
            kept, start = keep[start : start + len(values)], start + len(values)
            if fills:
                np.copyto(values, fill, where=np.isnan(values))
            if kept.any():
                yield values if kept.all() else values[kept]

    def row_labels() -> np.ndarray | None:
        if not roles.index:
            return None
        parts = [chunk.columns[roles.index[-1]] for chunk in _chosen_rows(raw, options)]
        return parts[0] if len(parts) == 1 and keep.all() else np.concatenate(parts)[keep]

    names = tuple(raw.names[j] for j in data) if raw.names else None
    stream = TableStream(shape, names, chunks, y, summarise(shape, notes))
    return stream, row_labels


def _missing_notes(census: Census, options: TableOptions, rows: int, columns: int) -> list[str]:
    """What became of the missing cells, for which `rows` and `columns` were dropped."""
    notes = []
    if cells := census.missing.sum():
        filled = {"zero": " filled with 0", "mean": " filled with their column's mean"}
        notes.append(count(cells, "missing cell") + filled.get(options.missing, ""))
    if rows:
        notes.append(f"dropped {rows:,} of {census.rows:,} rows as incomplete")
    if columns:
        notes.append(f"dropped {columns:,} of {len(census.missing):,} columns as incomplete")
    return notes


def _chosen_rows(raw: RawTable, options: TableOptions) -> Iterator[_Chunk]:
    spans, start = row_spans(options, raw.height), 0
    for columns in raw.chunks():
        rows = range(start + 1, start + len(columns[0]) + 1)
        chosen = np.zeros(len(rows), bool)
        for each in spans:
            chosen[max(each.start - start, 0) : max(each.stop - start, 0)] = True
        start += len(rows)
        if chosen.all():
            yield _Chunk(rows, columns)
        elif chosen.any():
            yield _Chunk(
                np.flatnonzero(chosen) + rows.start, [column[chosen] for column in columns]
            )


def _stack(columns: list[np.ndarray], dtype: np.dtype) -> np.ndarray:
    """The columns as a row-major array, transposed in blocks that fit the cache."""
    values = np.empty((len(columns[0]), len(columns)), dtype)
    step = max(1000, (1 << 19) // len(columns))

    def copy(start: int) -> None:
        block = slice(start, start + step)
        values[block] = np.array([column[block] for column in columns]).T

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(copy, range(0, len(values), step)))
    return values


@dataclass(frozen=True)
class _Reader:
    """Turns columns into numbers, and says where they fail to be."""

    raw: RawTable
    roles: Roles
    options: TableOptions

    def drop_flag(self, j: int) -> str:
        return self.raw.drop_flag(j, self.options.drop_columns)

    def place(self, chunk: _Chunk, i: int, j: int) -> str:
        labels = [quote(show(chunk.columns[k][i])) for k in self.roles.index[-1:]]
        return f"row {chunk.rows[i]}{''.join(f' ({x})' for x in labels)}, {self.raw.describe(j)}"

    def first(self, chunk: _Chunk, columns: list[np.ndarray], test: np.ufunc) -> str:
        """The place of the first data cell that passes the test."""
        i, j = min((hit.argmax(), j) for j, hit in enumerate(map(test, columns)) if hit.any())
        return self.place(chunk, i, self.roles.data[j])

    def numbers(self, chunk: _Chunk, positions: list[int]) -> list[np.ndarray]:
        """The columns as numbers, with NaN for the user's missing codes."""
        columns = []
        for j in positions:
            column = spelled(chunk.columns[j])
            if column.dtype == object:
                words = [i for i, cell in enumerate(column) if isinstance(cell, str)]
                if words:
                    raise self.refuse_text(chunk, j, words)
                column = column.astype(float)
            columns.append(self.without_codes(column))
        return columns

    def without_codes(self, column: np.ndarray) -> np.ndarray:
        codes = self.options.missing_codes
        return np.where(matches(column, np.array(codes)), np.nan, column) if codes else column

    def refuse_text(self, chunk: _Chunk, j: int, words: list[int]) -> InputError:
        i = next((i for i in words if isinstance(parse(show(chunk.columns[j][i])), str)), words[0])
        cell, row = show(chunk.columns[j][i]), chunk.rows[i]
        remedy = f"Leave the column out with {self.drop_flag(j)}"
        if "," in cell and self.options.decimal == "auto" and is_number(parse(cell, ",")):
            remedy = "Pass --decimal comma, or --decimal point if commas group the thousands"
        elif 2 * len(words) > len(chunk.rows):
            remedy += ", or name it with --label if it holds y"
        elif not self.options.rows:
            others = [f"1-{row - 1}"] * int(row > 1) + [f"{row + 1}-"] * int(row < self.raw.height)
            remedy += f", or the row with --rows {','.join(others)}, or correct the cell"
        return InputError(f"{quote(cell)} at {self.place(chunk, i, j)} is not a number. {remedy}.")

    def labels(self, parts: list[_Chunk], j: int) -> tuple[np.ndarray, str]:
        """y, with NaN where it is missing, and a note. Two classes in text become -1 and +1."""
        y = np.concatenate([part.columns[0] for part in parts])
        rows = np.concatenate([part.rows for part in parts])
        where = self.raw.describe(j)
        note = f"y from {where}"
        if y.dtype == object:
            cells = [parse(cell) if isinstance(cell, str) else cell for cell in y]
            classes = sorted({cell for cell in cells if isinstance(cell, str)})
            if classes and any(map(is_number, cells)):
                i = next(i for i, cell in enumerate(cells) if isinstance(cell, str))
                raise InputError(f"{quote(y[i])} at row {rows[i]}, {where} is not a number.")
            if len(classes) not in (0, 2):
                raise InputError(
                    f"Labels in text must be of two classes, but {where} holds "
                    f"{listing([quote(name) for name in classes])}. Write them as numbers."
                )
            signs: dict[object, float] = dict(zip(classes, (-1.0, 1.0), strict=False))
            y = np.array([signs.get(cell, cell) for cell in cells])
            note += "".join(f", {quote(name)} as {sign:+.0f}" for name, sign in signs.items())
        y = self.without_codes(y.astype(float))
        census = Census(1)
        census.add([y], sums=False)
        bad = np.isinf(y) if self.options.missing == "drop-rows" else ~np.isfinite(y)
        if bad.any():
            raise InputError(
                f"y is missing or infinite at row {rows[bad.argmax()]}, {where}. It is never "
                "filled in: correct it, or pass --missing drop-rows if it is missing."
            )
        census.check(self.options)
        return y, note
