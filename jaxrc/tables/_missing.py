"""Missing values, and numbers that stand for them."""

import numpy as np

from jaxrc._core.errors import InputError
from jaxrc.tables._words import count, flag
from jaxrc.tables.options import TableOptions

# Nobody measures exactly -99.99 twice, but a count may well be -99 or 999.
_FRACTIONAL_CODES = (-99.9, -99.99, -999.9, -999.99, -9999.9, -9999.99, 999.9, 999.99, 9999.9)
_WHOLE_CODES = (-99, -999, -9999, -99999, -999999, 999, 9999, 99999, 999999)
_CODES = np.array(_FRACTIONAL_CODES + _WHOLE_CODES)


def matches(column: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Which cells equal one of the codes, as written or as float32 stored it."""
    with np.errstate(over="ignore"):
        codes = np.concatenate([codes, codes.astype(np.float32)])
    # isin loops over the codes, which is slow for the many short columns of a wide table.
    return np.isin(column, codes) if len(column) > 1000 else (column[:, None] == codes).any(axis=1)


class Census:
    """Counts of missing cells and likely codes in each column, gathered chunk by chunk."""

    def __init__(self, width: int) -> None:
        self.rows = 0
        self.complete = 0
        self.missing = np.zeros(width, int)
        self.total = np.zeros(width)
        self.codes = np.zeros((width, len(_CODES)), int)
        self.largest = np.zeros(width)  # in magnitude, codes apart
        self.first_gap = ""

    def add(self, columns: list[np.ndarray], sums: bool) -> np.ndarray:
        """Count a chunk, with the columns' `sums` if asked, and say which rows are complete."""
        complete = np.ones(len(columns[0]), bool)
        for j, column in enumerate(columns):
            low, high = float(column.min()), float(column.max())
            if np.isnan(low):
                present = ~np.isnan(column)
                complete &= present
                self.missing[j] += len(column) - present.sum()
                column = column[present]
                low, high = float(column.min(initial=0)), float(column.max(initial=0))
            if sums:
                self.total[j] += column.sum(dtype=float)
            if low <= -99 or high >= 999:
                coded = matches(column, _CODES)
                if coded.any():
                    self.codes[j] += np.isclose(column[coded, None], _CODES, rtol=1e-7).sum(axis=0)
                    low, high = 0, np.abs(column[~coded], dtype=float).max(initial=0)
            self.largest[j] = max(self.largest[j], -low, high)
        self.rows += len(complete)
        self.complete += int(complete.sum())
        return complete

    def check(self, options: TableOptions) -> None:
        """Refuse likely codes and missing values, unless the options say what to do about them."""
        found = self.codes.sum(axis=0)
        beyond = np.abs(_CODES) / np.where(found > 1, 2, 5) > self.largest[:, None]
        likely = ((self.codes > 0) & beyond).any(axis=0)
        likely |= (found > 1) & (_CODES % 1 != 0) & (_CODES < 0) & (found > self.rows / 1000)
        if likely.any() and not options.keep_codes:
            seen = " and ".join(
                f"{code:g} appears {count(times, 'time')}"
                for code, times in zip(_CODES[likely], found[likely], strict=True)
            )
            codes = [f"{code:.15g}" for code in (*(options.missing_codes or []), *_CODES[likely])]
            policy = " --missing drop-rows" if options.missing == "refuse" else ""
            raise InputError(
                f"{seen}, which looks like a code for missing values. If so, pass "
                f"{flag('missing-codes', *codes)}{policy}. If it is data, pass --keep-codes."
            )
        if self.missing.any() and options.missing == "refuse":
            raise InputError(
                f"The table has {count(self.missing.sum(), 'missing cell')}, the first at "
                f"{self.first_gap}. Pass --missing drop-rows to keep the {self.complete:,} of "
                f"{self.rows:,} rows that are complete, --missing drop-columns to keep the "
                f"{(self.missing == 0).sum():,} of {len(self.missing):,} columns that are, or fill "
                "the cells with --missing zero or --missing mean."
            )
