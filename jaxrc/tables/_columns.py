"""The part that each column plays: row labels, y, the names of a long table, or data."""

import re
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from jaxrc._core.errors import InputError
from jaxrc.tables._cells import is_date, spell
from jaxrc.tables._raw import Block, RawTable
from jaxrc.tables._words import END, count, listing, quote, span
from jaxrc.tables.options import TableOptions

_INDEX_NAME = re.compile(r"|#|Unnamed: \d+(\.\d+)?|dates?|datetime|timestamp", re.I)
_KEY_NAME = re.compile(r"(?i)(.*[ _.])?(id|date)|idx|index|time|year|month|day|period|row|obs|step")
_QUANTITY = re.compile(r"[\[{].*|[^\w#]{0,2}\d+([.,'\s]\d+)*\s*\D{0,8}")  # 1,234, 2 kg, [1, 2]
_TOTAL = re.compile(r"(grand |sub)?totals?\b.*|(sum|mean|average|avg|median|std)\W*", re.I)


class Roles(NamedTuple):
    """Positions of the columns that label the rows, that --label or --by names, and of the data."""

    keys: list[int]
    named: int | None
    data: list[int]


def assign_roles(raw: RawTable, sample: Block, options: TableOptions) -> Roles:
    """The roles of the columns, from the options and a sample of leading rows."""
    if options.label is not None and options.by is not None:
        raise InputError("--by makes a column of each name, which leaves no place for --label.")
    option, spec = ("label", options.label) if options.by is None else ("by", options.by)
    named, *others = [None] if spec is None else find(raw, [spec], option)
    if others:
        raise InputError(f"--{option} takes one column, and {quote(spec)} is several.")
    chosen = find(raw, options.columns, "columns")
    taken = {named, *find(raw, options.drop_columns, "drop-columns")}
    keys = [j for j in raw.index if j not in taken and j not in chosen]
    taken.update(keys)
    if raw.labelled or options.first_column == "labels" or options.by:
        leading = [j for j in range(raw.shape[1]) if j not in taken][:-1]
        keys += _leading_labels(raw, sample, leading, set(chosen), options)
    spoken_for = taken.union(chosen, keys)
    is_key = bool if options.by else is_date
    texts = ((j, text[:20]) for j, text in sorted(sample.words.items()) if j not in spoken_for)
    keys = [j for j, text in texts if all(x and is_key(x.strip()) for x in text)] + keys
    taken.update(keys)
    data = [j for j in chosen or range(raw.shape[1]) if j not in taken]
    if not data:
        raise InputError("No column is left for the data. See --columns and --first-column.")
    return Roles(keys, named, data)


def _leading_labels(
    raw: RawTable, sample: Block, leading: list[int], chosen: set[int], options: TableOptions
) -> list[int]:
    """Those of the `leading` columns that label the rows.

    --first-column speaks of the first column in doubt or, if there is none, of column 1.
    """
    roles: dict[int, str] = {}
    for j in leading:
        roles[j] = _guess_role(raw, j, sample) if raw.labelled else "data"
        if options.by and j not in chosen and is_whole(sample.numbers[:, j]):
            roles[j] = "labels"  # a long table has only one column of data
        if roles[j] == "data" and (j > 0 or options.first_column != "labels"):
            break
    doubtful = [j for j, role in roles.items() if role == "either"]
    target = doubtful[0] if doubtful and roles.get(0) != "data" else 0
    keys = []
    for j, role in roles.items():
        if j == target and options.first_column != "auto":
            role = options.first_column
        if role == "data" or (role == "either" and chosen):
            break
        if role == "either":
            labels, data = "--first-column labels", "--first-column data"
            if j != target:
                labels, data = (
                    raw.flag("drop-columns", j, options.drop_columns),
                    f"--columns {j + 1}-",
                )
            raise InputError(
                f"The leading {raw.describe(j)}, which runs "
                f"{', '.join(map(quote, spell([sample[:3]], j)))}, ..., could label the rows or be "
                f"data. Pass {labels} if it labels them, or {data} if it is data."
            )
        keys.append(j)
    return keys


def find(raw: RawTable, specs: list[str] | None, flag: str) -> list[int]:
    """The columns meant by names or, failing that, by numbers and ranges."""
    names, width, found, unseen = raw.names or [], raw.shape[1], [], np.ones(raw.shape[1], bool)
    places = defaultdict(list)
    for j, name in enumerate(names if specs else ()):
        places[name].append(j)
    spelled = {name.casefold(): name for name in places}
    for spec in map(str.strip, specs or ()):
        spec = spec if places[spec] else spelled.get(spec.casefold(), spec)
        if len(places[spec]) > 1:
            numbers = listing([str(j + 1) for j in places[spec]])
            raise InputError(f"Columns {numbers} are all {quote(spec)}. Give --{flag} a number.")
        wanted = next((range(j, j + 1) for j in places[spec]), None)
        if wanted is None and re.fullmatch(r"\d+(-\d*)?", spec):
            wanted = span(spec, flag)
        if wanted is None or wanted.start >= width or width < wanted.stop < END:
            known = f": {listing([quote(name) for name in names])}" if names else ", with no names"
            raise InputError(
                f"--{flag} asks for column {quote(spec)}, "
                f"but the table has {count(width, 'column')}{known}."
            )
        part = unseen[wanted.start : wanted.stop]
        found += (wanted.start + np.flatnonzero(part)).tolist()
        part[:] = False
    return found


def is_whole(numbers: np.ndarray) -> bool:
    """Whether every number has no fraction. NaN counts as having none."""
    return not (numbers > np.floor(numbers.astype(float))).any()


@np.errstate(over="ignore", invalid="ignore")
def _guess_role(raw: RawTable, j: int, sample: Block) -> str:
    """Whether a leading column is "labels", "data" or "either"."""
    numbers, last = (x[~np.isnan(x)] for x in sample.numbers[:, [j, -1]].T)
    words = [cell.strip() for cell in sample.words.get(j, ()) if cell]
    steps = np.diff(numbers)
    if raw.names and _INDEX_NAME.fullmatch(raw.name(j)) and any(raw.names[j + 1 :]):
        return "either" if not is_whole(numbers) and (steps < 0).any() else "labels"
    if len(words) > len(numbers):
        amounts = sum(bool(_QUANTITY.fullmatch(word)) and not is_date(word) for word in words)
        return "either" if 2 * amounts > len(words) else "labels"
    if len(numbers) < 2 or not np.isfinite(numbers).all():
        return "data"
    ordered = max(np.mean(steps > 0), np.mean(steps < 0)) >= 0.9
    name, long = _KEY_NAME.fullmatch(raw.name(j)), len(numbers) >= 8
    if not is_whole(numbers):
        return "either" if name and ordered and long else "data"
    # In a table made of ranges, such as a multiplication table, every column is ordered.
    fractions = not is_whole(last)
    alone = fractions or not (np.all(np.diff(last) > 0) or np.all(np.diff(last) < 0))
    counts = np.all(steps == 1) and numbers[0] in (0, 1) and len(numbers) >= (3 if fractions else 5)
    dated = _calendar(numbers).mean() > 0.5 and (ordered or np.all(steps >= 0) or fractions)
    return "either" if name or dated or (alone and (counts or (ordered and long))) else "data"


def _calendar(numbers: np.ndarray) -> np.ndarray:
    """Which numbers read as yyyy, yyyymm, yyyymmdd, or seconds or milliseconds since 1970."""
    found = ((numbers > 3e8) & (numbers < 4e9)) | ((numbers > 3e11) & (numbers < 4e12))
    for scale in (1, 100, 10_000):
        month = 1 if scale == 1 else np.clip(numbers, 0, 1e9) // (scale // 100) % 100
        found |= (numbers >= 1800 * scale) & (numbers < 2100 * scale) & (month > 0) & (month < 13)
    return found


def check_tail(first: Block, last: Block, j: int, height: int) -> None:
    """Refuse `last` rows whose labels in column j, beside the `first`, are no part of the table."""
    numbered, top = _calendar(first.numbers[:1, j].astype(float))[0], spell([first[:2]], j)

    def kind(label: str) -> int:
        """The digits in a date like 192607, the parts of one like 1926-07, or 0."""
        if numbered:
            return len(whole := label.partition(".")[0]) * whole.isdigit()
        return is_date(label) and len(re.findall(r"\d+|[A-Za-z]+", label)[:3])

    usual, labels = kind(top[0]) * (kind(top[0]) == kind(top[-1])), spell([last], j).to_list()
    end = len(labels)
    while end and (_TOTAL.fullmatch(labels[end - 1]) or (usual and kind(labels[end - 1]) != usual)):
        end -= 1
    if end < len(labels) and (above := height - len(labels) + end):
        raise InputError(
            f"Row {above + 1} is labelled {quote(labels[end])}, unlike the first "
            f"({quote(top[0])}), and looks like a total, a footer or a second table. Pass "
            f"--rows 1-{above} to stop above it, or --rows 1- to keep every row."
        )
