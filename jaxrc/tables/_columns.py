"""The part that each column plays: row labels, y or data."""

import re
from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime

import numpy as np

from jaxrc._core.errors import InputError
from jaxrc.tables._cells import is_date, is_number
from jaxrc.tables._raw import RawTable
from jaxrc.tables._words import END, count, listing, quote, span
from jaxrc.tables.options import TableOptions

_INDEX_NAME = re.compile(r"|#|Unnamed: \d+(\.\d+)?|dates?|datetime|timestamp", re.I)
_KEY_NAME = re.compile(
    r"(.*[ _.])?(id|date)|idx|index|time|year|month|day|period|row|obs|step", re.I
)
_QUANTITY = re.compile(r"[\[{].*|[^\w#]{0,2}\d+([., ]\d+)*\s*\D{0,8}")  # 1,234 or 2 kg or [1, 2]
_TOTAL = re.compile(r"(grand |sub)?totals?\b.*|(sum|mean|average|avg|median|std)\W*", re.I)


@dataclass(frozen=True)
class Roles:
    """Positions of the columns that label the rows, that hold y, and that hold the data."""

    index: list[int]
    label: int | None
    data: list[int]


def assign_roles(raw: RawTable, sample: list[np.ndarray], options: TableOptions) -> Roles:
    """The roles of the columns, from the options and a sample of leading rows."""
    label = None
    if options.label is not None:
        label, *others = _find(raw, [options.label], "label")
        if others:
            raise InputError(f"--label takes one column, and {quote(options.label)} is several.")
    chosen = _find(raw, options.columns or [], "columns")
    taken = {label, *_find(raw, options.drop_columns or [], "drop-columns")}
    spoken_for = taken.union(chosen)
    index = [j for j in raw.index if j not in spoken_for]
    taken.update(index)
    if raw.labelled or options.first_column == "labels":
        leading = [j for j in range(raw.width) if j not in taken][:-1]
        index += _leading_labels(raw, sample, leading, chosen, options)
    spoken_for.update(index)
    dated = [j for j, column in enumerate(sample) if all(map(is_date, map(show, column[:20])))]
    index = [j for j in dated if j not in spoken_for] + index
    taken.update(index)
    data = [j for j in chosen or range(raw.width) if j not in taken]
    if not data:
        raise InputError("No column is left for the data. See --columns and --first-column.")
    return Roles(index, label, data)


def _leading_labels(
    raw: RawTable,
    sample: list[np.ndarray],
    leading: list[int],
    chosen: list[int],
    options: TableOptions,
) -> list[int]:
    """Those of the `leading` columns that label the rows.

    --first-column speaks of the first column in doubt or, if there is none, of column 1.
    """
    roles: dict[int, str] = {}
    for j in leading:
        roles[j] = _guess_role(raw, j, sample) if raw.labelled else "data"
        if roles[j] == "data" and (j > 0 or options.first_column != "labels"):
            break
    doubtful = [j for j, role in roles.items() if role == "either"]
    target = doubtful[0] if doubtful and roles.get(0) != "data" else 0
    index = []
    for j, role in roles.items():
        if j == target and options.first_column != "auto":
            role = options.first_column
        elif role == "either" and chosen:
            role = "data"
        if role == "either":
            values = ", ".join(quote(show(value)) for value in sample[j][:3])
            labels, data = "--first-column labels", "--first-column data"
            if j != target:
                labels, data = raw.drop_flag(j, options.drop_columns), f"--columns {j + 1}-"
            raise InputError(
                f"The leading {raw.describe(j)}, which runs {values}, ..., could label the rows "
                f"or be data. Pass {labels} if it labels them, or {data} if it is data."
            )
        if role == "data":
            break
        index.append(j)
    return index


def _find(raw: RawTable, specs: list[str], flag: str) -> list[int]:
    """The columns meant by names or, failing that, by numbers and ranges."""
    names, found, unseen = raw.names or [], [], np.ones(raw.width, bool)
    places = defaultdict(list)
    for j, name in enumerate(names if specs else ()):
        places[name].append(j)
    for spec in map(str.strip, specs):
        if len(places[spec]) > 1:
            numbers = listing([str(j + 1) for j in places[spec]])
            raise InputError(f"Columns {numbers} are all {quote(spec)}. Give --{flag} a number.")
        wanted = next((range(j, j + 1) for j in places[spec]), None)
        if wanted is None and re.fullmatch(r"\d+(-\d*)?", spec):
            wanted = span(spec, flag)
        if wanted is None or wanted.start >= raw.width or raw.width < wanted.stop < END:
            known = f": {listing([quote(name) for name in names])}" if names else ", with no names"
            raise InputError(
                f"--{flag} asks for column {quote(spec)}, "
                f"but the table has {count(raw.width, 'column')}{known}."
            )
        part = unseen[wanted.start : wanted.stop]
        found += (wanted.start + np.flatnonzero(part)).tolist()
        part[:] = False
    return found


@np.errstate(over="ignore", invalid="ignore")
def _guess_role(raw: RawTable, j: int, sample: list[np.ndarray]) -> str:
    """Whether a leading column is "labels", "data" or "either"."""
    cells = sample[j].tolist()
    numbers = np.array([cell for cell in cells if is_number(cell)])
    words = [cell.strip() for cell in cells if isinstance(cell, str)]
    if raw.names and _INDEX_NAME.fullmatch(raw.name(j)) and any(raw.names[j + 1 :]):
        measured = (numbers % 1).any() and (np.diff(numbers) < 0).any()
        return "either" if measured else "labels"
    if len(words) > len(numbers):
        amounts = sum(bool(_QUANTITY.fullmatch(word)) and not is_date(word) for word in words)
        return "either" if 2 * amounts > len(words) else "labels"
    if len(numbers) < 2 or not np.isfinite(numbers).all():
        return "data"
    steps = np.diff(numbers)
    ordered = max(np.mean(steps > 0), np.mean(steps < 0)) >= 0.9
    name = _KEY_NAME.fullmatch(raw.name(j))
    if (numbers % 1).any():
        return "either" if name and ordered and len(numbers) >= 8 else "data"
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
    if isinstance(label, np.datetime64):
        label = label.item()
    if isinstance(label, datetime):
        return str(label).removesuffix(" 00:00:00")
    return "" if label is None else str(label).strip()


def spelled(column: np.ndarray) -> np.ndarray:
    """The column, with any times turned back into text."""
    return np.frompyfunc(show, 1, 1)(column) if column.dtype.kind == "M" else column


def check_tail(first: np.ndarray, labels: np.ndarray, rows: np.ndarray | range) -> None:
    """Refuse last rows whose `labels`, beside the table's `first`, mark them as no part of it."""
    numbered = is_number(first[0]) and np.isfinite(first[0]) and _calendar(first[:1].astype(float))

    def kind(label: object) -> int:
        """The digits in a date like 192607, the parts of one like 1926-07, or 0."""
        text = show(label)
        if numbered:
            return len(text.partition(".")[0]) * is_number(label)
        return is_date(text) and len(re.findall(r"\d+|[A-Za-z]+", text)[:3])

    usual = kind(first[0]) if len({kind(label) for label in first[:2]}) == 1 else 0
    end = len(labels)
    while end and (
        _TOTAL.fullmatch(show(labels[end - 1])) or (usual and kind(labels[end - 1]) != usual)
    ):
        end -= 1
    if end < len(labels) and rows[end] > 1:
        raise InputError(
            f"Row {rows[end]} is labelled {quote(show(labels[end]))}, unlike the first "
            f"({quote(show(first[0]))}), and looks like a total, a footer or a second table. Pass "
            f"--rows 1-{rows[end] - 1} to stop above it, or --rows 1- to keep every row."
        )
