"""Running means and variances that stay accurate over billions of values."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp


class Moments(NamedTuple):
    """Count, mean and sum of squared deviations of some values.

    The mean is `pivot + offset`. Merging moves only the small offset, so float32 loses nothing to
    the mean's leading digits. Fields are JAX scalars on a device, and Python numbers on the host.
    """

    units: Any
    pivot: Any
    offset: Any
    squares: Any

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
    def mean(self) -> Any:
        """The mean."""
        return self.pivot + self.offset

    def merge(self, other: "Moments") -> "Moments":
        """The moments of both sets of values together (Chan's update)."""
        units = self.units + other.units
        share = other.units / (units + (units == 0))
        pivot = self.pivot + (self.units == 0) * (other.pivot - self.pivot)
        gap = (other.pivot - pivot) + (other.offset - self.offset)
        squares = self.squares + other.squares + gap * gap * self.units * share
        return Moments(units, pivot, self.offset + gap * share, squares)

    def on_host(self) -> "Moments":
        """The same moments in float64. Waits for the device."""
        return Moments(int(self.units), *map(float, self[1:]))
