"""The part that each column plays: row labels, y or data."""

import re
from dataclasses import dataclass

import numpy as np

from jaxrc._errors import InputError
from jaxrc.tables._cells import is_date, is_number
from jaxrc.tables._source import Source
from jaxrc.tables._words import END, count, listing, quote, span
from jaxrc.tables.options import TableOptions

_INDEX_NAME = re.compile(r"|#|Unnamed: \d+(\.\d+)?|dates?|datetime|timestamp|index", re.I)
_KEY_NAME = re.compile(r"(.*[ _.])?(id|date)|idx|time|year|month|day|period|row|obs|step", re.I)
_QUANTITY = re.compile(r"[\[{].*|[^\w#]{0,2}\d+([., ]\d+)*\s*\D{0,8}")  # 1,234 or 2 kg or [1, 2]
_TOTAL = re.compile(r"(grand |sub)?totals?\b.*|(sum|mean|average|avg|median|std)\W*", re.I)


@dataclass(frozen=True)
class Roles:
    """Positions of the columns that label the rows, that hold y, and that hold the data."""

    index: list[int]
    label: int | None
    data: list[int]


def assign_roles(source: Source, sample: list[np.ndarray], options: TableOptions) -> Roles:
    """The roles of the columns, from the options and a sample of leading rows."""
    label = None
    if options.label is not None:
        label, *others = _find(source, [options.label], "label")
        if others:
            raise InputError(f"--label takes one column, and {quote(options.label)} is several.")
    chosen = _find(source, options.columns or [], "columns")
    taken = {label, *_find(source, options.drop_columns or [], "drop-columns")}
    index = [j for j in source.index if j not in taken and j not in chosen]
    for j in range(source.width - 1):
        if j in taken or j in index:
            continue
        role = _guess_role(source, j, sample) if source.labelled else "data"
        if options.first_column != "auto" and (j == 0 or role == "either"):
            role = options.first_column
        elif role == "either" and chosen:
            role = "data"
        elif role == "labels" and j in chosen and sample[j].dtype != object:
            role = "data" if j > 0 or source.name(j) else role
        if role == "either":
            values = ", ".join(show(value) for value in sample[j][:3])
            raise InputError(
                f"The leading {source.describe(j)}, which runs {values}, ..., could label the rows "
                "or be data. Pass --first-column labels or --first-column data."
            )
        if role == "data":
            break
        index.append(j)
    taken.update(index)
    data = [j for j in chosen or range(source.width) if j not in taken]
    if not data:
        raise InputError("No column is left for the data. See --columns and --first-column.")
    return Roles(index, label, data)


def _find(source: Source, specs: list[str], flag: str) -> list[int]:
    """The columns meant by names or, failing that, by numbers and ranges."""
    names, found = source.names or [], []
    for spec in map(str.strip, specs):
        if names.count(spec) > 1:
            numbers = listing([str(j + 1) for j, name in enumerate(names) if name == spec])
            raise InputError(f"Columns {numbers} are all {quote(spec)}. Give --{flag} a number.")
        if spec in names:
            found.append(names.index(spec))
            continue
        wanted = span(spec, flag) if re.fullmatch(r"\d+(-\d*)?", spec) else None
        if wanted is None or wanted.start >= source.width or source.width < wanted.stop < END:
            known = f": {listing([quote(name) for name in names])}" if names else ", with no names"
            raise InputError(
                f"--{flag} asks for column {quote(spec)}, "
                f"but the table has {count(source.width, 'column')}{known}."
            )
        found += range(source.width)[wanted.start : wanted.stop]
    return list(dict.fromkeys(found))


def _guess_role(source: Source, j: int, sample: list[np.ndarray]) -> str:
    """Whether a leading column is "labels", "data" or "either"."""
    if source.names and _INDEX_NAME.fullmatch(source.name(j)) and any(source.names[j + 1 :]):
        return "labels"
    cells = sample[j].tolist()
    numbers = np.array([cell for cell in cells if is_number(cell)])
    words = [cell.strip() for cell in cells if isinstance(cell, str)]
    if len(words) > len(numbers):
        amounts = sum(bool(_QUANTITY.fullmatch(word)) and not is_date(word) for word in words)
        return "either" if 2 * amounts > len(words) else "labels"
    if len(numbers) < 2 or not np.isfinite(numbers).all():
        return "data"
    steps = np.diff(numbers)
    ordered = max(np.mean(steps > 0), np.mean(steps < 0)) >= 0.9
    name = _KEY_NAME.fullmatch(source.name(j))
    if (numbers % 1).any():
        return "either" if name and ordered else "data"
    # In a table made of ranges, such as a multiplication table, every column is ordered.
    last = np.array([cell for cell in sample[-1].tolist() if is_number(cell) and np.isfinite(cell)])
    fractions = bool((last % 1).any())
    alone = fractions or not (np.all(np.diff(last) > 0) or np.all(np.diff(last) < 0))
    counts = np.all(steps == 1) and numbers[0] in (0, 1) and len(numbers) >= (3 if fractions else 5)
    runs = alone and (counts or (ordered and len(numbers) >= 8))
    dated = _calendar(numbers).mean() > 0.5 and (ordered or np.all(steps >= 0) or fractions)
    return "either" if name or runs or dated else "data"


def _calendar(numbers: np.ndarray) -> np.ndarray:
    """Which numbers read as yyyy, yyyymm, yyyymmdd, or seconds or milliseconds since 1970."""
    found = ((numbers > 3e8) & (numbers < 4e9)) | ((numbers > 3e11) & (numbers < 4e12))
    for scale in (1, 100, 10_000):
        month = 1 if scale == 1 else numbers // (scale // 100) % 100
        found |= (numbers >= 1800 * scale) & (numbers < 2100 * scale) & (month > 0) & (month < 13)
    return found


def show(label: object) -> str:
    """A row label as text. Dates such as 192607 were read as floats."""
    if isinstance(label, float):
        return f"{label:.15g}" if is_number(label) else ""
    return str(label).strip()


def check_tail(labels: np.ndarray, rows: np.ndarray) -> None:
    """Refuse last rows whose labels give them away as totals or as an appended table."""

    def kind(label: object) -> object:
        text = show(label)
        if is_number(label) and _calendar(np.array([label]))[0]:
            return len(text.partition(".")[0])
        return is_date(text) and len(re.findall(r"\d+|[A-Za-z]+", text)[:3])

    usual = kind(labels[0]) if kind(labels[0]) == kind(labels[min(1, len(labels) - 1)]) else None
    # A plain row number may pass through 1800 to 2099, but it does not start there.
    end = len(labels)
    while end and (
        _TOTAL.fullmatch(show(labels[end - 1])) or (usual and kind(labels[end - 1]) != usual)
    ):
        end -= 1
    if 0 < end < len(labels):
        raise InputError(
            f"Row {rows[end]} is labelled {quote(show(labels[end]))}, after "
            f"{quote(show(labels[end - 1]))}, and looks like a total, a footer or a second table. "
            f"Pass --rows 1-{rows[end - 1]} to stop above it, or --rows 1- to keep every row."
        )
