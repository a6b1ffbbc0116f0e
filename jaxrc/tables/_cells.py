"""What one cell of text holds: a number, a missing value, a date or other text."""

import math
import re
from collections.abc import Iterable

MISSING = ("", "NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "None", "\\N", ".", "-", "?")
_WORDS = {word.lower(): math.nan for word in MISSING} | {"true": 1.0, "false": 0.0}
_PLAIN = str.maketrans({"−": "-", "\xa0": " ", "\u202f": " ", "$": "", "€": "", "£": ""})
_GROUPED = {
    mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}([{group} ']\d{{3}})+(\{mark}\d*)?")
    for mark, group in (".,", ",.")
}
_DATE = re.compile(r"\d{1,4}([-/.])\d{1,2}\1\d{1,4}|\d{4}[-/:]\d\d\b|\d{4}[- ]?[QMW]\d|\d\d?:\d\d")
_MONTH = re.compile(r"\b(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\W+\d\d", re.I)


def parse(cell: str, mark: str = "") -> float | str:
    """The cell's number, NaN if it is missing, or else its text.

    `mark` is the decimal mark. While it is unknown (""), 1.234 has a point and 1,234 is text.
    """
    if mark != "," and "_" not in cell:
        try:
            return float(cell)
        except ValueError:
            pass
    cell = cell.strip()
    if (word := _WORDS.get(cell.lower())) is not None:
        return word
    text = cell.translate(_PLAIN).strip()
    if text.startswith("(") and text.endswith(")"):
        text = "-" + text[1:-1]
    exponent = "e-2" if text.endswith("%") else ""
    text = text.removesuffix("%").rstrip()
    if mark and _GROUPED[mark].fullmatch(text):
        text = re.sub(rf"[^-\d{mark}]", "", text)
    if "_" in text or (mark == "," and "." in text):
        return cell
    try:
        return float((text.replace(",", ".") if mark == "," else text) + exponent)
    except ValueError:
        return cell


def is_number(value: object) -> bool:
    """Whether a parsed cell is neither text nor missing."""
    return isinstance(value, float) and not math.isnan(value)


def is_date(cell: str) -> bool:
    """Whether the text spells a date or a time."""
    return bool(_DATE.match(cell) or _MONTH.search(cell))


def decimal_mark(cells: Iterable[str]) -> str:
    """The mark under which more of the cells are numbers, or "" if they do not tell."""
    lead = sum(is_number(parse(cell, ".")) - is_number(parse(cell, ",")) for cell in cells)
    return "." if lead > 0 else "," if lead < 0 else ""
