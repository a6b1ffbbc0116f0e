"""A table of any format, before and after the options have chosen from it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

import numpy as np

from jaxrc._core.errors import InputError
from jaxrc.tables._words import END, count, flag, quote, span

if TYPE_CHECKING:
    from polars import Series

type LabelUse = Literal["any", "numbers", "signs", "classes", "indices"]


@dataclass(frozen=True)
class Block:
    """Successive rows. `numbers` (rows, width) has NaN for a cell that is missing or text, and
    `words` has the text of each column that holds any, with null for its other cells."""

    numbers: np.ndarray
    words: dict[int, "Series"] = field(default_factory=dict)

    def __getitem__(self, rows: slice | np.ndarray) -> "Block":
        return Block(self.numbers[rows], {j: text[rows] for j, text in self.words.items()})


@dataclass(frozen=True)
class RawTable:
    """`index` lists the columns that the file itself declares to be row labels. `labelled` is
    false for a bare array, whose leading column is data unless the user objects."""

    shape: tuple[int, int]
    names: list[str] | None
    blocks: Callable[[], Iterator[Block]]
    notes: tuple[str, ...] = ()
    index: tuple[int, ...] = ()
    labelled: bool = True

    def chosen(self, rows: list[str] | None) -> Iterator[tuple[np.ndarray, Block]]:
        """The rows that --rows asks for, and their numbers in the table, from 1."""
        spans, start = row_spans(rows, self.shape[0]), 0
        for block in self.blocks():
            wanted = np.zeros(len(block.numbers), bool)
            for each in spans:
                wanted[max(each.start - start, 0) : max(each.stop - start, 0)] = True
            if (at := np.flatnonzero(wanted)).size:
                yield at + start + 1, block if wanted.all() else block[at]
            start += len(wanted)

    def name(self, column: int) -> str:
        """The column's name, or "" if it has none."""
        return self.names[column] if self.names else ""

    def describe(self, column: int) -> str:
        """The column, for a message."""
        name = self.name(column)
        return f"column {column + 1}" + (f" ({quote(name)})" if name else "")

    def flag(self, option: str, column: int, others: list[str] | None = None) -> str:
        """The flag that names the column as well as the `others`."""
        name, names, number = self.name(column), self.names or [], str(column + 1)
        if not name or "," in name or not name.isprintable() or names.count(name) > 1:
            name = f"{number}-{number}" if number in names else number
        return flag(option, *(others or []), name)


@dataclass(frozen=True)
class TableStream:
    """A checked table. Each call of `chunks()` yields its rows afresh. The rest is as `Table`.

    Example:
        >>> stream = jaxrc.tables.TableStream((4, 2), None, lambda: iter([np.eye(2)] * 2), None, "")
        >>> jaxrc.Stream(stream.chunks, stream.shape[0]).shape
        (4, 2)
    """

    shape: tuple[int, int]
    names: tuple[str, ...] | None
    chunks: Callable[[], Iterator[np.ndarray]]
    labels: np.ndarray | None
    summary: str


def row_spans(rows: list[str] | None, height: int) -> list[range]:
    """The 0-based ranges that --rows asks for."""
    spans = [span(text, "rows") for text in rows or ["1-"]]
    if not height:
        raise InputError("The table has no rows.")
    if any(each.start >= height or height < each.stop < END for each in spans):
        raise InputError(f"--rows goes past the end of the table's {count(height, 'row')}.")
    return spans
