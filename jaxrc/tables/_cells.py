"""What a cell of text holds: a number, a missing value, a date or other text."""

import re
from collections.abc import Iterable

import numpy as np
import polars as pl

from jaxrc.tables._raw import Block

_MISSING = ("", "na", "n/a", "#n/a", "<na>", "null", "none", "\\n", ".", ",", "-", "?")
_WORDS = dict.fromkeys(_MISSING, "nan") | {"true": "1", "false": "0"}
_PLAIN = {"$": "", "€": "", "£": "", "−": "-", "\xa0": " ", "\u202f": " "}
_PLAIN |= {chr(ord(c) + 0xFEE0): c for c in "0123456789.-"}  # as typed at full width
_WORTH_TIDYING = r"(?i)^\W*([\d.,．'\s]*(e[-+]?\d+)?|n/?a?|nan|null|none|true|false|inf\w*)\W*$"
_GROUPED = r"^[-+]?[1-9]\d{0,2}([, ']\d{3})+(\.\d*)?(e-2)?$"
_DATE = re.compile(r"\d{1,4}([-/.])\d{1,2}\1\d{1,4}|\d{4}[-/:]\d\d\b|\d{4}[- ]?[QMW]\d|\d\d?:\d\d")
_MONTH = re.compile(r"\b(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\W+\d\d", re.I)


def parse(cells: pl.Series, mark: str = "") -> tuple[np.ndarray, np.ndarray]:
    """Each cell's number or NaN, and whether it is text.

    `mark` is the decimal mark. While it is unknown (""), 1.234 has a point and 1,234 is text.
    """
    if mark == ",":
        cells = cells.str.replace_many([".", ","], [",", "."])
    plain = cells.cast(pl.Float64, strict=False)
    numbers = plain.to_numpy(writable=True)
    text = (odd := plain.is_null() & cells.is_not_null()).to_numpy(writable=True)
    at = np.flatnonzero(text)
    at = at[cells.filter(odd).str.contains(_WORTH_TIDYING).to_numpy()]
    cell = pl.first().str.strip_chars()
    quick = pl.when(cell.str.ends_with("%")).then(cell.str.head(-1) + "e-2").otherwise(cell)
    for tidy in (quick, _tidied(cell, bool(mark))) if at.size else ():
        found = cells[at].to_frame().select(tidy.cast(pl.Float64, strict=False)).to_series()
        numbers[at], text[at] = found.to_numpy(), found.is_null().to_numpy()
        at = at[text[at]]
    return numbers, text


def _tidied(cell: pl.Expr, grouped: bool) -> pl.Expr:
    cell = cell.str.to_lowercase().replace(_WORDS).str.replace_many(_PLAIN).str.strip_chars()
    cell = cell.str.replace(r"^\((.*)\)$|^(.+)-$", "-$1$2").str.replace(r"\s*%$", "e-2")
    joined = cell.str.replace_all("[, ']", "")
    return pl.when(cell.str.contains(_GROUPED)).then(joined).otherwise(cell) if grouped else cell


def as_block(columns: list[pl.Series], mark: str = "") -> Block:
    """Columns of text, parsed all at once so that a wide table costs no more than a tall one."""
    numbers, text = (each.reshape(len(columns), -1) for each in parse(pl.concat(columns), mark))
    wordy = np.flatnonzero(text.any(1)).tolist()
    words = {j: columns[j].scatter(np.flatnonzero(~text[j]), None) for j in wordy}
    return Block(numbers.T, words)


def spell(blocks: Iterable[Block], j: int) -> pl.Series:
    """A column as text, with "" where it is missing. Dates such as 192607 were read as floats."""
    parts = []
    for block in blocks:
        numbers = pl.Series(block.numbers[:, j].astype(float), nan_to_null=True)
        text = numbers.cast(pl.String).str.strip_suffix(".0").fill_null("")
        parts.append(block.words[j].fill_null(text) if j in block.words else text)
    return pl.concat(parts).str.strip_chars()


def is_date(cell: str) -> bool:
    """Whether the text spells a date or a time."""
    return bool(_DATE.match(cell) or _MONTH.search(cell))
