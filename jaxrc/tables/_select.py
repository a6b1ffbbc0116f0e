"""Apply the options and the checks to a table of any format, a block of rows at a time."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import compress

import numpy as np
import polars as pl
from msgspec import structs

from jaxrc._core.errors import InputError
from jaxrc.tables._cells import parse, spell
from jaxrc.tables._columns import Roles, assign_roles, check_tail
from jaxrc.tables._labels import encode
from jaxrc.tables._long import check_not_long, pivot
from jaxrc.tables._missing import Census, matches
from jaxrc.tables._raw import Block, LabelUse, RawTable, TableStream, row_spans
from jaxrc.tables._words import count, listing, quote, summarise
from jaxrc.tables.options import TableOptions

Index = Callable[[], np.ndarray] | None
_FILLED = {"zero": " filled with 0", "mean": " filled with their column's mean"}


def gather(
    raw: RawTable, options: TableOptions, use: LabelUse, dtype: np.dtype
) -> tuple[TableStream, np.ndarray, Index]:
    """`select`, with the values in one row-major array."""
    stream, index = select(raw, options, use)
    values, start = np.empty(stream.shape, dtype), 0
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for chunk in stream.chunks():
            pool.submit(np.copyto, values[start : (start := start + len(chunk))], chunk)
    return stream, values, index


def select(raw: RawTable, options: TableOptions, use: LabelUse) -> tuple[TableStream, Index]:
    """Check the table in one pass, and say how to read its values and its row labels in others."""
    reader = _Reader(raw, options)
    if options.by is None or (by := reader.roles.named) is None:
        return reader.check(use)
    if len(data := reader.roles.data) > 1:
        raise InputError(
            f"--by takes one column of values, not {listing([*map(raw.describe, data)])}. "
            f"Choose one, as in {raw.flag('columns', data[-1])}."
        )
    roles = reader.roles._replace(named=None)
    stream, _ = _Reader(raw, structs.replace(options, missing="keep"), roles).check(use)
    names, *keys = (reader.spell(j) for j in (by, *roles.keys))
    wide = pivot(np.concatenate([*stream.chunks()])[:, 0], names, keys, raw.describe(by))
    notes = (f"{raw.describe(data[0])} for each name in {raw.describe(by)}", *reader.notes())
    rest = TableOptions(missing=options.missing, keep_codes=True, rows=["1-"])
    roles = Roles([0], None, list(range(1, wide.shape[1])))
    return _Reader(replace(wide, notes=notes, labelled=False), rest, roles, quiet=True).check(use)


class _Reader:
    """Turns the chosen cells into numbers, and says where they fail to be."""

    def __init__(
        self, raw: RawTable, options: TableOptions, roles: Roles | None = None, quiet: bool = False
    ) -> None:
        self.raw, self.options, self.quiet = raw, options, quiet
        self.first = next(self.blocks())[1]
        self.roles = roles or assign_roles(raw, self.first[:1000], options)

    def blocks(self) -> Iterator[tuple[np.ndarray, Block]]:
        """The chosen rows, and their numbers in the table, from 1."""
        spans, start = row_spans(self.options.rows, self.raw.shape[0]), 0
        for block in self.raw.blocks():
            chosen = np.zeros(len(block.numbers), bool)
            for each in spans:
                chosen[max(each.start - start, 0) : max(each.stop - start, 0)] = True
            if (at := np.flatnonzero(chosen)).size:
                yield at + start + 1, block if chosen.all() else block[at]
            start += len(chosen)

    def spell(self, j: int) -> pl.Series:
        return spell((block for _, block in self.blocks()), j)

    def numbers(self, block: Block, columns: list[int]) -> np.ndarray:
        """The columns, with NaN for the user's missing codes."""
        run = columns == list(range(columns[0], columns[-1] + 1))
        values = block.numbers[:, slice(columns[0], columns[-1] + 1) if run else columns]
        codes = self.options.missing_codes
        return np.where(matches(values, codes), np.nan, values) if codes else values

    def place(self, rows: np.ndarray, block: Block, hits: np.ndarray, columns: list[int]) -> str:
        """Where the first of the `hits` (rows, columns) is."""
        i, j = divmod(int(hits.argmax()), len(columns))
        labels = (f" ({quote(spell([block[i : i + 1]], k)[0])})" for k in self.roles.keys[-1:])
        return f"row {rows[i]}{''.join(labels)}, {self.raw.describe(columns[j])}"

    def notes(self) -> list[str]:
        raw, (keys, named, data), rows = self.raw, self.roles, self.options.rows
        left_out = raw.shape[1] - len(data) - len(keys) - (named is not None)
        notes = [f"rows labelled by {raw.describe(j)}" for j in keys] + list(raw.notes)
        notes += [f"only rows {','.join(rows)}"] if rows else []
        return notes + [f"left out {count(left_out, 'column')}"] * (left_out > 0)

    def check(self, use: LabelUse) -> tuple[TableStream, Index]:
        raw, options, (keys, label, data) = self.raw, self.options, self.roles
        census, gap, wordy, labels = Census(len(data)), "", None, []
        for rows, block in self.blocks():
            if label is not None:
                own = {0: block.words[label]} if label in block.words else {}
                labels.append(Block(self.numbers(block, [label]).astype(float), own))
            if not wordy and (
                texts := [j for j in data if j in block.words] if block.words else []
            ):
                wordy = self.refuse_text(rows, block, texts)
            census.add(values := self.numbers(block, data), options.missing == "mean")
            if np.isinf(census.largest).any():
                raise InputError(
                    f"The value at {self.place(rows, block, np.isinf(values), data)} is infinite. "
                    "Correct it, or pass --missing-codes=inf,-inf --missing drop-rows."
                )
            if not gap and census.missing.any():
                gap = self.place(rows, block, np.isnan(values), data)
        for j in keys if not options.rows else ():
            check_tail(self.first, block[-10_000:], j, raw.shape[0])
        if label is None and options.by is None and raw.labelled:
            check_not_long(
                raw,
                [self.first, *[block] * int(rows[0] > len(self.first.numbers))],
                self.roles,
                options,
            )
        if wordy:
            raise wordy
        census.check_codes(options)
        complete, cells = np.concatenate(census.complete), int(census.missing.sum())
        if cells and options.missing in ("auto", "refuse"):
            raise InputError(
                f"The table has {count(cells, 'missing cell')}, the first at {gap}. Pass --missing "
                f"drop-rows to keep the {complete.sum():,} of {len(complete):,} rows that are "
                f"complete, --missing drop-columns to keep the {(census.missing == 0).sum():,} of "
                f"{len(data):,} columns that are, or fill the cells with --missing zero or "
                "--missing mean."
            )

        notes = list(raw.notes) if self.quiet else self.notes()
        keep, y = complete | (options.missing != "drop-rows"), None
        present = len(keep) - census.missing
        wanted = present >= {"drop-columns": len(keep), "mean": 1}.get(options.missing, 0)
        if label is not None:
            y, words = self.labels(labels, label)
            keep &= ~np.isnan(y)
        if not (keep.any() and wanted.any()):
            raise InputError(
                f"--missing {options.missing} leaves nothing. Choose another policy, or leave out "
                f"the emptiest column, {raw.describe(data[present.argmin()])}."
            )
        if y is not None and label is not None:
            y, mapped = encode(y[keep], None if words is None else words.filter(keep), use)
            notes.insert(len(keys), f"y from {raw.describe(label)}{mapped}")
        notes += [count(cells, "missing cell") + _FILLED.get(options.missing, "")] * (cells > 0)
        for what, kept in (("rows", keep), ("columns", wanted)):
            notes += [f"dropped {(~kept).sum():,} of {len(kept):,} {what} as incomplete"] * (
                not kept.all()
            )
        data, fill = list(compress(data, wanted)), (census.total / np.maximum(present, 1))[wanted]

        def chunks() -> Iterator[np.ndarray]:
            start = 0
            for rows, block in self.blocks():
                values, kept = self.numbers(block, data), keep[start : (start := start + len(rows))]
                if cells and options.missing in _FILLED:
                    values = np.where(np.isnan(values), fill.astype(values.dtype), values)
                if kept.any():
                    yield values if kept.all() else values[kept]

        names, shape = raw.names and tuple(raw.names[j] for j in data), (int(keep.sum()), len(data))
        index = (lambda: self.spell(keys[-1]).to_numpy()[keep]) if keys else None
        return TableStream(shape, names or None, chunks, y, summarise(shape, notes)), index

    def refuse_text(self, rows: np.ndarray, block: Block, columns: list[int]) -> InputError | None:
        j = next((j for j in columns if block.words[j].count()), None)
        if j is None:
            return None
        words, options = block.words[j], self.options
        hits = words.is_not_null().to_numpy()
        cell, row = words[int(hits.argmax())].strip(), int(rows[hits.argmax()])
        remedy = (
            f"Leave the column out with {self.raw.flag('drop-columns', j, options.drop_columns)}"
        )
        if "," in cell and options.decimal == "auto" and not parse(pl.Series([cell]), ",")[1][0]:
            remedy = "Pass --decimal comma, or --decimal point if commas group the thousands"
        elif 2 * hits.sum() > len(rows) and self.first.words.get(j) is not None:
            remedy += ", or name it with --label if it holds y"
        elif not options.rows:
            others = [f"1-{row - 1}"] * (row > 1) + [f"{row + 1}-"] * (row < self.raw.shape[0])
            remedy += f", or the row with --rows {','.join(others)}, or correct the cell"
        return InputError(
            f"{quote(cell)} at {self.place(rows, block, hits, [j])} is not a number. {remedy}."
        )

    def labels(self, parts: list[Block], j: int) -> tuple[np.ndarray, pl.Series | None]:
        """y, with NaN where it is missing; and its text, if it is text."""
        y, words = np.concatenate([part.numbers[:, 0] for part in parts]), None
        if any(part.words and part.words[0].count() for part in parts):
            if not np.isnan(y).all():
                raise next(
                    filter(
                        None, (self.refuse_text(*x, [j]) for x in self.blocks() if j in x[1].words)
                    )
                )
            words = spell(parts, 0)
            y = np.where((words == "").to_numpy(), np.nan, 0)
        if (bad := np.isinf(y) if self.options.missing == "drop-rows" else ~np.isfinite(y)).any():
            row = np.concatenate([rows for rows, _ in self.blocks()])[bad.argmax()]
            raise InputError(
                f"y is missing or infinite at row {row}, {self.raw.describe(j)}. It is never "
                "filled in: correct it, or pass --missing drop-rows if it is missing."
            )
        (census := Census(1)).add(y[:, None])
        census.check_codes(self.options)
        return y, words
