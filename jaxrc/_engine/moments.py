"""Running means and variances that stay accurate over billions of values."""

from typing import Annotated, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxrc._core.pytree import pytree, static
from jaxrc._core.tracing import arrays_for, divisor, either, held, is_traced
from jaxrc._core.types import Array, Scalar


class Moments(NamedTuple):
    """Count, mean and sum of squared deviations of some values.

    The mean is `pivot + offset`. Merging moves only the small offset, so float32 loses nothing to
    the mean's leading digits. Fields are JAX scalars on a device, and Python numbers on the host.
    """

    units: Scalar
    pivot: Scalar
    offset: Scalar
    squares: Scalar

    @classmethod
    def of(cls, values: Array, live: Array) -> "Moments":
        """Summarise the entries of `values` where `live` holds, along the last axis."""
        xp = arrays_for(values)
        units = xp.sum(live, -1, dtype=values.dtype)
        pivot = held(xp.max(values, -1, where=live, initial=-np.inf))
        pivot = xp.where(units > 0, pivot, 0)
        shifted = xp.where(live, values - pivot[..., None], 0)
        offset = shifted.sum(-1) / xp.maximum(units, 1)
        squares = (xp.where(live, shifted - offset[..., None], 0) ** 2).sum(-1)
        return cls(units, pivot, offset, squares)

    @property
    def mean(self) -> Scalar:
        """The mean."""
        return self.pivot + self.offset

    def merge(self, other: "Moments") -> "Moments":
        """The moments of both sets of values together (Chan's update)."""
        units = self.units + other.units
        share = other.units / divisor(units)
        pivot = either(self.units == 0, other.pivot, self.pivot)
        gap = (other.pivot - pivot) + (other.offset - self.offset)
        squares = self.squares + other.squares + gap * gap * self.units * share
        return Moments(units, pivot, self.offset + gap * share, squares)


type Totals = dict[str, Moments]
"""The moments of block means in the solver's unit, and of any details, by name."""

DETAIL = "detail "


def merge(totals: Totals, more: Totals) -> Totals:
    """The moments of two sets of blocks together. Either may lack some of the names."""
    both = {name: totals[name].merge(more[name]) for name in totals if name in more}
    return totals | more | both


def on_host(totals: Totals) -> Totals:
    """The same moments as Python numbers."""
    return {name: Moments(int(m.units), *map(float, m[1:])) for name, m in totals.items()}


@pytree
class Tally:
    """`Totals` as one array, which a device fills in one go and hands over in one transfer."""

    table: Annotated[Array, "4 names"]
    names: tuple[str, ...] = static()

    @classmethod
    def of(cls, columns: dict[str, tuple[Array, Array]]) -> "Tally":
        """Summarise each column's values, where its flags hold."""
        xp = arrays_for(columns)
        values, live = map(xp.array, zip(*columns.values(), strict=True))
        return cls(xp.array(Moments.of(values, live)), tuple(columns))

    def merge(self, other: "Tally") -> "Tally":
        """The moments of two sets of blocks together, under the same names."""
        return Tally(jnp.stack(Moments(*self.table).merge(Moments(*other.table))), self.names)

    def totals(self) -> Totals:
        """By name, and as Python numbers unless they are traced."""
        traced = is_traced(self.table)
        rows = self.table.T if traced else np.asarray(self.table).T.tolist()
        found = {name: Moments(*row) for name, row in zip(self.names, rows, strict=True)}
        return found if traced else on_host(found)


def rescaled(totals: Totals, old: float, new: float) -> Totals:
    """Moments that were taken in the `old` unit, in the `new` one."""
    by = old / new if new else 1.0
    return {
        name: m
        if name.startswith(DETAIL)
        else Moments(m.units, by * m.pivot, by * m.offset, by * by * m.squares)
        for name, m in totals.items()
    }


def details(totals: Totals) -> dict[str, Scalar]:
    """The mean of each detail."""
    return {
        name.removeprefix(DETAIL): m.mean for name, m in totals.items() if name.startswith(DETAIL)
    }
