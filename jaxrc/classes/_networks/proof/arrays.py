"""What an array inside a network depends on, and how it becomes a layer."""

import dataclasses
from collections.abc import Callable
from typing import Annotated, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn

from jaxrc._core.errors import NoProofError
from jaxrc._core.jaxprs import evaluate
from jaxrc._core.tracing import arrays_for, is_traced, known, magnitude
from jaxrc._core.types import Array, Scalar
from jaxrc.classes._networks.proof.activation import prove
from jaxrc.classes._networks.proof.indices import drawn_from, numbered, take
from jaxrc.classes._networks.proof.rules import Activate, Bias, Layer, Measured, Patches, total
from jaxrc.sets import Set
from jaxrc.sets._norms import Norms

type Places = Annotated[np.ndarray, "positions channels"]
"""Places in a flattened array."""


@dataclasses.dataclass(frozen=True, eq=False)
class Free:
    """One array of parameters, which lies in a set of size about 1.

    `names` holds the path of each leaf in it, after the number of that leaf's first entry.
    """

    each: Set
    shape: tuple[int, ...]
    names: tuple[tuple[int, str], ...]


@dataclasses.dataclass(frozen=True, eq=False)
class Weights:
    """offset + factor · free[index], which does not depend on the example.

    Without `free` it is a constant. `offset` and `factor` are single numbers, or have `shape`.
    """

    shape: tuple[int, ...]
    offset: Array | Scalar
    factor: Array | Scalar = 0.0
    free: Free | None = None
    index: np.ndarray | None = None

    @property
    def parameter(self) -> str:
        """The path of a parameter that it depends on."""
        first = 0 if self.index is None else int(self.index.max(initial=0))
        return max(each for each in self.free.names if each[0] <= first)[1] if self.free else ""

    @property
    def number(self) -> float | None:
        """Its value, if that is one known number throughout."""
        simple = self.free is None and np.size(self.offset) == 1 and not is_traced(self.offset)
        return np.asarray(self.offset).item() if simple else None

    def at(self, places: np.ndarray) -> "Weights":
        """Its entries at `places`."""
        padded = places.min(initial=0) < 0

        def picked(part: Array | Scalar) -> Array | Scalar:
            if np.size(part) == 1 and not padded:
                return arrays_for(part).reshape(part, ())
            return take(arrays_for(part).broadcast_to(part, self.shape), places, 0)

        index = None if self.index is None else np.asarray(take(self.index, places))
        return Weights(places.shape, picked(self.offset), picked(self.factor), self.free, index)

    def norms(self) -> tuple[Norms, Norms | None]:
        """The norms of a matrix; and those of its change from the centre, unless it is frozen."""
        change = None
        if self.free is not None and self.index is not None:
            if np.bincount(self.index.ravel() + 1).max() > 1 or self.index.min() < 0:
                raise NoProofError("its matrix is padded, or holds one weight in several places")
            change = self.free.each.norms(self.free.shape, self.index).completed(*self.shape)
            if np.size(self.factor) > 1:  # a mask can raise the largest singular value
                change = change._replace(operator=change.frobenius)
            change = change.times(known(arrays_for(self.factor).abs(self.factor).max()))
            if _is_zero(self.offset):
                return change, change
        whole = Norms.of(arrays_for(self.offset).broadcast_to(self.offset, self.shape))
        return (whole, None) if change is None else (whole.plus(change), change)

    @property
    def entrywise(self) -> bool:
        """Whether the set of a matrix bounds its rows' L1 norms as tightly as their lengths."""
        if self.free is None or self.index is None or is_traced(self.free.each):
            return False
        norms = self.free.each.norms(self.free.shape, self.index).completed(*self.shape)
        return bool(norms.row_l1 <= norms.row)

    def largest(self) -> tuple[Norms, Norms | None]:
        """The same for the largest entry alone, in any shape."""
        change = None if self.free is None else Norms(entry=self._change().entry)
        whole = known(arrays_for(self.offset).abs(self.offset).max())
        if change is not None and _is_zero(self.offset):
            return change, change
        return Norms(entry=whole + (change.entry if change else 0.0)), change

    def layer(self, table: Places) -> Layer:
        """The layer of its entries at `table`."""
        own = self.at(table)
        sizes = magnitude(arrays_for(own.offset).broadcast_to(own.offset, own.shape) * 1.0)
        whole = (total(sizes, 2, 1), sizes.max(1))
        if own.index is None:
            return Bias((), table.shape, whole, None)
        norms, repeats = own._change(), drawn_from(own.index, 1)[1].max(1)
        change = (norms.row * np.sqrt(repeats), norms.entry * np.sign(repeats))
        return Bias((), table.shape, (whole[0] + change[0], whole[1] + change[1]), change)

    def _change(self) -> Norms:
        """The norms of all its free entries as one row."""
        assert self.free is not None
        assert self.index is not None
        row = np.unique(self.index.clip(0))[None]
        norms = self.free.each.norms(self.free.shape, row).completed(*row.shape)
        return norms.times(known(arrays_for(self.factor).abs(self.factor).max()))


def _is_zero(value: Array | Scalar) -> bool:
    return not (is_traced(value) or np.any(value))


@dataclasses.dataclass(frozen=True, eq=False)
class View:
    """The entries `index` of something that depends on the example."""

    index: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        """Its shape."""
        return self.index.shape

    def at(self, places: np.ndarray) -> Self:
        """Its entries at `places`."""
        return dataclasses.replace(self, index=np.asarray(take(self.index, places)))


@dataclasses.dataclass(frozen=True, eq=False)
class Features(View):
    """Entries of the array with this number, which no parameter changes."""

    array: int
    parameter = ""

    def layer(self, table: Places) -> Measured:
        """The layer of its entries at `table`."""
        return Measured((), table.shape, self.array, self.at(table).index)


type Operation = tuple[JaxprEqn, tuple[int | np.generic | None, ...]]
"""An equation on single numbers. An operand is an earlier step, a number, or None for the input."""


@dataclasses.dataclass(frozen=True, eq=False)
class Hidden(View):
    """Entries of a layer, after any `steps` that act on each by itself; the last gives the value.

    Attributes:
        parameter: The path of the latest parameter that it depends on.
        array: The number of the array in the program that holds these values.
    """

    source: Layer
    parameter: str
    steps: dict[int, Operation] = dataclasses.field(default_factory=dict)
    array: int = -1

    def activated(self) -> "Hidden":
        """The same values, with the steps made into a layer."""
        if not self.steps:
            return self
        source, name = (
            self.source,
            ", ".join(dict.fromkeys(repr(eqn.primitive.name) for eqn, _ in self.steps.values())),
        )
        name = f"the activation made of {name}, after the parameter {self.parameter!r}"
        try:
            layer = Activate((source,), source.shape, prove(_function(self.steps)), name)
        except NoProofError as error:
            raise NoProofError(f"{error}, in {name}") from None
        return dataclasses.replace(self, source=layer, steps={})

    def layer(self, table: Places) -> Layer:
        """The layer of its entries at `table`."""
        source, index = self.activated().source, self.at(table).index
        if np.array_equal(index, numbered(*source.shape)):
            return source
        return Patches((source,), table.shape, *drawn_from(index, source.channels))

    @property
    def positions(self) -> np.ndarray:
        """The position of each entry."""
        return self.index // self.source.channels


def _function(steps: dict[int, Operation]) -> Callable[[jax.Array], jax.Array]:
    def apply(z: jax.Array) -> jax.Array:
        values: dict[int, jax.Array] = {}
        for number, (eqn, operands) in sorted(steps.items()):
            given = [
                z if each is None else values[each] if type(each) is int else each
                for each in operands
            ]
            value = evaluate(eqn, given)[0]  # type: ignore[arg-type]
            values[number] = (
                value.astype(float) if jnp.issubdtype(value.dtype, jnp.floating) else value
            )
        return value.astype(float)

    return apply
