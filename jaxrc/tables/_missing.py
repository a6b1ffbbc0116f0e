"""Missing values, and numbers that stand for them."""

import numpy as np

from jaxrc._core.errors import InputError
from jaxrc.tables._words import count, flag
from jaxrc.tables.options import TableOptions

# Nobody measures exactly -99.99 twice, but a count may well be -99 or 999.
_FRACTIONAL_CODES = (-99.9, -99.99, -999.9, -999.99, -9999.9, -9999.99, 999.9, 999.99, 9999.9)
_CODES = np.array((*_FRACTIONAL_CODES, -99, -999, -9999, -99999, -999999, 999, 9999, 99999, 999999))


@np.errstate(over="ignore")
def matches(values: np.ndarray, codes: np.ndarray | list[float]) -> np.ndarray:
    """Which cells equal one of the codes, as written or as float32 stored it."""
    return np.isin(values, np.concatenate([codes, np.array(codes, np.float32)]))


class Census:
    """Counts of missing cells and likely codes in each column, gathered chunk by chunk."""

    def __init__(self, width: int) -> None:
        self.missing, self.total = np.zeros(width, int), np.zeros(width)
        self.codes = np.zeros((width, len(_CODES)), int)
        self.largest = np.zeros(width)  # in magnitude, codes apart
        self.complete: list[np.ndarray] = []

    def add(self, values: np.ndarray, sums: bool = False) -> None:
        """Count a chunk (rows, width), with the columns' `sums` if asked."""
        gaps = np.isnan(values)
        self.missing += np.count_nonzero(gaps, 0) if gaps.any() else 0
        self.complete.append(~gaps.any(1))
        self.total += np.nansum(values, 0, float) if sums else 0
        low, high = (ends.reduce(values, 0).astype(float) for ends in (np.fmin, np.fmax))
        size, suspects = np.fmax(high, -low), np.flatnonzero((low <= -99) | (high >= 999))
        part = values[:, suspects].astype(float, copy=False)
        rows, at = np.nonzero(matches(part, _CODES))
        np.add.at(self.codes, suspects[at], np.isclose(part[rows, at, None], _CODES, 1e-7))
        part[rows, at] = 0
        size[suspects] = np.fmax.reduce(np.abs(part), 0)
        self.largest = np.fmax(self.largest, size)

    def check(self, options: TableOptions, gap: str = "") -> None:
        """Refuse likely codes and missing cells, the first at `gap`, unless the options allow."""
        found, rows = self.codes.sum(0), sum(map(len, self.complete))
        beyond = np.abs(_CODES) / np.where(found > 1, 2, 5) > self.largest[:, None]
        likely = ((self.codes > 0) & beyond).any(0)
        likely |= (found > max(1, rows / 1000)) & (_CODES % 1 != 0) & (_CODES < 0)
        if likely.any() and not options.keep_codes:
            pairs = zip(_CODES[likely], found[likely], strict=True)
            seen = " and ".join(f"{code:g} appears {count(times, 'time')}" for code, times in pairs)
            codes = [f"{code:.15g}" for code in (*(options.missing_codes or []), *_CODES[likely])]
            policy = " --missing drop-rows" if options.missing in ("auto", "refuse") else ""
            raise InputError(
                f"{seen}, which looks like a code for missing values. If so, pass "
                f"{flag('missing-codes', *codes)}{policy}. If it is data, pass --keep-codes."
            )
        if gap and options.missing in ("auto", "refuse"):
            raise InputError(
                f"The table has {count(self.missing.sum(), 'missing cell')}, the first at {gap}. "
                f"Pass --missing drop-rows to keep the {sum(map(np.sum, self.complete)):,} of "
                f"{rows:,} rows that are complete, --missing drop-columns to keep the "
                f"{(self.missing == 0).sum():,} of {len(self.missing):,} columns that are, or fill "
                "the cells with --missing zero or --missing mean."
            )
