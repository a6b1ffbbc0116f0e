"""Long tables, which have a column of names and one row for each name and period."""

from functools import reduce
from graphlib import CycleError, TopologicalSorter
from itertools import islice

import numpy as np
import polars as pl

from jaxrc._core.errors import InputError
from jaxrc.tables import _limits
from jaxrc.tables._cells import is_date, parse, spell
from jaxrc.tables._columns import Roles, find, is_whole
from jaxrc.tables._raw import Block, RawTable
from jaxrc.tables._words import listing, quote
from jaxrc.tables.options import TableOptions

_WIDEST = 32  # the columns in which to look for names


def check_not_long(raw: RawTable, ends: list[Block], roles: Roles, options: TableOptions) -> None:
    """Refuse to pool several series into one. `ends` are the table's first and last blocks."""
    sample, dropped = ends[0][:1000], find(raw, options.drop_columns, "drop-columns")
    first = {j: text[0] for j, text in islice(sample.words.items(), _WIDEST) if text[0]}
    texts = [j for j, cell in first.items() if not is_date(cell.strip())]
    # Beside a row label and few values, whole numbers can be names too.
    narrow = raw.shape[1] <= _WIDEST and len(roles.data) <= 4 and (roles.keys or texts)
    wholes = [j for j in range(raw.shape[1] * bool(narrow)) if is_whole(sample.numbers[:, j])]
    names = [j for j in texts + [j for j in wholes if j not in first] if j not in dropped]
    cells = {j: spell(ends, j) for j in names and names + roles.keys[:_WIDEST]}
    repeating = [j for j, x in cells.items() if 1 < x.n_unique() <= 0.75 * len(x)]
    for j in sorted({*names} & {*repeating}, key=lambda j: (j not in texts, cells[j].n_unique())):
        others = [k for k in repeating if k != j and not {j, k} <= {*roles.data} - {*texts}]
        pairs = ((cells[j] + "," + cells[k]).n_unique() / len(cells[j]) for k in others)
        if (j in texts and len({*roles.data} - {*texts}) == 1) or max(pairs, default=0) > 0.9:
            pooled = [*(options.drop_columns or ()), *(str(k + 1) for k in others if k in texts)]
            raise InputError(
                f"This looks like a long table: {raw.describe(j)} repeats "
                f"{listing(list(map(quote, cells[j].unique(maintain_order=True))))}. Pass "
                f"{raw.flag('by', j)} for one series each, {raw.flag('drop-columns', j, pooled)} "
                f"to pool them, or {raw.flag('label', j)} if it holds y."
            )


def pivot(values: np.ndarray, names: pl.Series, keys: list[pl.Series], by: str) -> RawTable:
    """The wide table, with a column for each of the `names` and a row for each period."""
    if (unnamed := names.index_of("")) is not None:
        raise InputError(f"Row {unnamed + 1} has no name in {by}.")
    series, own = _codes(names)
    # A row number is no period, since no two names share it. Several columns may make up one.
    shared = [x for x in keys if x.n_unique() < len(x)]
    choices = [x for x in keys if is_date(x[0])] + shared
    choices += [reduce(lambda a, b: a + " " + b, shared)] if shared else []
    if not choices:
        if names.unique_counts().n_unique() > 1:
            raise InputError(f"The series in {by} differ in length. Add a column of periods.")
        turns = names.to_frame("name").select(pl.row_index().over("name"))
        choices = [turns.to_series().cast(str)]
    for labels in choices:
        periods, places = _codes(labels)
        if not (twice := pl.Series(places * len(series) + own).is_duplicated().arg_true()).len():
            break
    else:
        raise InputError(
            f"{quote(names[twice[0]])} has several rows for {quote(labels[twice[0]])}."
        )
    _limits.check_unpacked(_limits.CELL_BYTES * len(periods) * len(series), values.nbytes)
    table = np.full((len(periods), 1 + len(series)), np.nan)
    table[places, 1 + own] = values
    block = Block(table, {0: periods})[_in_order(periods, places, own)]
    return RawTable((len(periods), 1 + len(series)), ["", *series], [block].__iter__)


def _codes(cells: pl.Series) -> tuple[pl.Series, np.ndarray]:
    """The distinct cells in order of appearance, and each cell's position among them."""
    distinct = cells.unique(maintain_order=True)
    return distinct, cells.replace_strict(distinct, np.arange(len(distinct))).to_numpy()


def _in_order(periods: pl.Series, places: np.ndarray, own: np.ndarray) -> np.ndarray:
    """Numbers and dates that sort are sorted. Other periods keep their order in every series."""
    numbers, text = parse(periods)
    if not text.any():
        return numbers.argsort(kind="stable")
    if periods.str.contains(r"^\d{4}[-/]\d\d([-/]\d\d\b|$)").all():
        return periods.arg_sort().to_numpy()
    grouped = own.argsort(kind="stable")
    steps = np.c_[places[grouped][1:], places[grouped][:-1]][np.diff(own[grouped]) == 0]
    order = TopologicalSorter[int](dict.fromkeys(range(len(periods)), ()))
    for later, earlier in np.unique(steps, axis=0).tolist():
        order.add(later, earlier)
    try:
        return np.array([*order.static_order()])
    except CycleError:
        if not is_date(periods[0]):
            return np.arange(len(periods))
        raise InputError("The dates are in no one order. Write them as 2024-01-31.") from None
