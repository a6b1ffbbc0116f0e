"""A table of any format, before the options have chosen from it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from jaxrc.tables._words import flag, quote


@dataclass(frozen=True)
class RawTable:
    """`chunks()` yields successive rows as a list of columns.

    A column is numeric, with NaN where a value is missing, or has dtype object and mixes floats
    with text, or is datetime64.
    `index` lists the columns that the file itself declares to be row labels, and
    `labelled` is false for a bare array, whose leading column is data unless the user objects.
    """

    width: int
    height: int
    names: list[str] | None
    chunks: Callable[[], Iterator[list[np.ndarray]]]
    notes: tuple[str, ...] = ()
    index: tuple[int, ...] = ()
    labelled: bool = True

    def name(self, column: int) -> str:
        """The column's name, or "" if it has none."""
        return self.names[column] if self.names else ""

    def describe(self, column: int) -> str:
        """The column, for a message."""
        name = self.name(column)
        return f"column {column + 1}" + (f" ({quote(name)})" if name else "")

    def drop_flag(self, column: int, dropped: list[str] | None) -> str:
        """The flag that leaves out the column as well as those already `dropped`."""
        name, names, number = self.name(column), self.names or [], str(column + 1)
        if not name or "," in name or not name.isprintable() or names.count(name) > 1:
            name = f"{number}-{number}" if number in names else number
        return flag("drop-columns", *(dropped or []), name)
