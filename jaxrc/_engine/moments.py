"""Running means and variances that stay accurate over billions of values."""

from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp

from jaxrc._core.tracing import divisor, either
from jaxrc._core.types import Scalar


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
    def of(cls, values: jax.Array, live: jax.Array) -> "Moments":
        """Summarise the entries of `values` where `live` holds."""
        units = jnp.sum(live, dtype=values.dtype)
        pivot = jax.lax.stop_gradient(jnp.max(values, where=live, initial=-jnp.inf))
        pivot = jnp.where(units > 0, pivot, 0)
        shifted = jnp.where(live, values - pivot, 0)
        offset = shifted.sum() / jnp.maximum(units, 1)
        squares = jnp.sum(jnp.where(live, shifted - offset, 0) ** 2)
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


Totals: TypeAlias = dict[str, Moments]
"""The moments of block means in the solver's unit, and of any details, by name."""

DETAIL = "detail "


def merge(totals: Totals, more: Totals) -> Totals:
    """The moments of two sets of blocks together. Either may lack some of the names."""
    both = {name: totals[name].merge(more[name]) for name in totals if name in more}
    return totals | more | both


def on_host(totals: Totals) -> Totals:
    """The same moments as Python numbers."""
    return {name: Moments(int(m.units), *map(float, m[1:])) for name, m in totals.items()}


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
