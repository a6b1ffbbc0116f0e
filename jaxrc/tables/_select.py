"""Apply the options and the checks to a table of any format, a block of rows at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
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
from jaxrc.tables._raw import Block, LabelUse, RawTable, TableStream
from jaxrc.tables._words import count, listing, quote, summarise
from jaxrc.tables.options import TableOptions

Selection = tuple[TableStream, Callable[[], np.ndarray] | None]
_FILLED = {"zero": " filled with 0", "mean": " filled with their column's mean"}


def select(raw: RawTable, options: TableOptions, use: LabelUse) -> Selection:
    """Check the table in one pass, and say how to read its values and its row labels in others."""
    keys, named, data = roles = assign_roles(raw, next(raw.chosen(options.rows))[1][:1000], options)
    left_out = raw.shape[1] - len(data) - len(keys) - (named is not None)
    notes = [f"rows labelled by {raw.describe(j)}" for j in keys] + list(raw.notes)
    notes += [f"only rows {','.join(options.rows)}"] if options.rows else []
    notes += [f"left out {count(left_out, 'column')}"] if left_out else []
    if options.by is None or named is None:
        return _Reader(raw, roles, options).read(use, notes)
    if len(data) > 1:
        raise InputError(
            f"--by takes one column of values, not {listing([*map(raw.describe, data)])}. "
            f"Choose one, as in {raw.flag('columns', data[-1])}."
        )
    long = _Reader(raw, Roles(keys, None, data), structs.replace(options, missing="keep"))
    values, by = np.concatenate([*long.read(use, [])[0].chunks()]), raw.describe(named)
    wide = pivot(values[:, 0], long.spell(named), list(map(long.spell, keys)), by)
    rest = TableOptions(by=options.by, rows=["1-"], missing=options.missing, keep_codes=True)
    roles = Roles([0], None, list(range(1, wide.shape[1])))
    return _Reader(wide, roles, rest).read(use, [f"{raw.describe(data[0])} by {by}", *notes])


@dataclass(frozen=True)
class _Reader:
    """Turns the chosen cells into numbers, and says where they fail to be."""

    raw: RawTable
    roles: Roles
    options: TableOptions

    def spell(self, j: int) -> pl.Series:
        return spell((block for _, block in self.raw.chosen(self.options.rows)), j)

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

    def survey(self) -> tuple[Census, list[Block]]:
        """One pass, which refuses what is no table of numbers, and collects y."""
        raw, options, (keys, label, data) = self.raw, self.options, self.roles
        census, gap, wordy, labels, ends = Census(len(data)), "", "", [], list[Block]()
        for rows, block in raw.chosen(options.rows):
            ends[1:] = [block]
            if label is not None:
                own = {0: block.words[label]} if label in block.words else {}
                labels.append(Block(self.numbers(block, [label]).astype(float), own))
            wordy = wordy or self.text_in(rows, block, data)
            census.add(values := self.numbers(block, data), options.missing == "mean")
            if np.isinf(census.largest).any():
                raise InputError(
                    f"The value at {self.place(rows, block, np.isinf(values), data)} is infinite. "
                    "Correct it, or pass --missing-codes=inf,-inf --missing drop-rows."
                )
            if not gap and census.missing.any():
                gap = self.place(rows, block, np.isnan(values), data)
        for j in keys if not options.rows else ():
            check_tail(ends[0], ends[-1][-10_000:], j, raw.shape[0])
        if label is None and options.by is None and raw.labelled:
            check_not_long(raw, ends, self.roles, options)
        if wordy:
            raise InputError(wordy)
        census.check(options, gap)
        return census, labels

    def read(self, use: LabelUse, notes: list[str]) -> Selection:
        raw, policy, (keys, label, data) = self.raw, self.options.missing, self.roles
        census, labels = self.survey()
        keep, y = np.concatenate(census.complete) | (policy != "drop-rows"), None
        present, cells = len(keep) - census.missing, census.missing.sum()
        wanted = present >= {"drop-columns": len(keep), "mean": 1}.get(policy, 0)
        if label is not None:
            found, words = self.labels(labels, label)
            keep &= ~np.isnan(found)
        if not (keep.any() and wanted.any()):
            raise InputError(
                f"--missing {policy} leaves nothing. Choose another policy, or leave out the "
                f"emptiest column, {raw.describe(data[present.argmin()])}."
            )
        if label is not None:
            y, mapped = encode(found[keep], None if words is None else words.filter(keep), use)
            notes.insert(len(keys), f"y from {raw.describe(label)}{mapped}")
        notes += [count(cells, "missing cell") + _FILLED.get(policy, "")] if cells else []
        for what, kept in (("rows", keep), ("columns", wanted)):
            if dropped := np.count_nonzero(~kept):
                notes.append(f"dropped {dropped:,} of {len(kept):,} {what} as incomplete")
        data, fill = list(compress(data, wanted)), (census.total / np.maximum(present, 1))[wanted]

        def chunks() -> Iterator[np.ndarray]:
            start = 0
            for rows, block in raw.chosen(self.options.rows):
                values, kept = self.numbers(block, data), keep[start : (start := start + len(rows))]
                if cells and policy in _FILLED:
                    values = np.where(np.isnan(values), fill.astype(values.dtype), values)
                if kept.any():
                    yield values if kept.all() else values[kept]

        names, shape = raw.names and tuple(raw.names[j] for j in data), (int(keep.sum()), len(data))
        index = (lambda: self.spell(keys[-1]).to_numpy()[keep]) if keys else None
        return TableStream(shape, names or None, chunks, y, summarise(shape, notes)), index

    def text_in(self, rows: np.ndarray, block: Block, columns: list[int]) -> str:
        """The refusal of the first text in those columns, or "" if they have none."""
        j = next((j for j in columns if j in block.words and block.words[j].count()), None)
        if j is None:
            return ""
        hits, options = block.words[j].is_not_null().to_numpy(), self.options
        cell, row = block.words[j].drop_nulls()[0].strip(), int(rows[hits.argmax()])
        fix = f"Leave the column out with {self.raw.flag('drop-columns', j, options.drop_columns)}"
        if "," in cell and options.decimal == "auto" and not parse(pl.Series([cell]), ",")[1][0]:
            fix = "Pass --decimal comma, or --decimal point if commas group the thousands"
        elif 2 * hits.sum() > rows[-1]:
            fix += ", or name it with --label if it holds y"
        elif not options.rows:
            others = [f"1-{row - 1}"] * (row > 1) + [f"{row + 1}-"] * (row < self.raw.shape[0])
            fix += f", or the row with --rows {','.join(others)}, or correct the cell"
        return f"{quote(cell)} at {self.place(rows, block, hits, [j])} is not a number. {fix}."

    def labels(self, parts: list[Block], j: int) -> tuple[np.ndarray, pl.Series | None]:
        """y, with NaN where it is missing; and its text, if it is text."""
        y, words = np.concatenate([part.numbers[:, 0] for part in parts]), None
        blocks = self.raw.chosen(self.options.rows)
        if any(part.words and part.words[0].count() for part in parts):
            if not np.isnan(y).all():
                raise InputError(next(filter(None, (self.text_in(*x, [j]) for x in blocks))))
            y = np.where(((words := spell(parts, 0)) == "").to_numpy(), np.nan, 0)
        if (bad := np.isinf(y) if self.options.missing == "drop-rows" else ~np.isfinite(y)).any():
            row = np.concatenate([rows for rows, _ in blocks])[bad.argmax()]
            raise InputError(
                f"y is missing or infinite at row {row}, {self.raw.describe(j)}. It is never "
                "filled in: correct it, or pass --missing drop-rows if it is missing."
            )
        (census := Census(1)).add(y[:, None])
        census.check(self.options)
        return y, words
