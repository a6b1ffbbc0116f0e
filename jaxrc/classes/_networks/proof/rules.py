"""The layers that a network is read into, each with a rule that docs/network-bounds.md proves.

A layer's values stand in *positions*, each with some *channels*. A pass carries bounds on them from
the input to the output. The same rules bound the moments of the signed sums, with one column for
each order p, and the values themselves, with p = ∞ and one column for each example.
"""

import abc
import dataclasses
import functools
import math
from collections.abc import Sequence
from types import ModuleType
from typing import Annotated, NamedTuple

import numpy as np

from jaxrc._core.tracing import arrays_for, held
from jaxrc._core.types import Array, Scalar
from jaxrc.classes._networks.proof.activation import UNPROVED, Activation, Split, within
from jaxrc.sets._norms import Norms

type Limits = Annotated[Array, "positions columns"]


class Sizes(NamedTuple):
    """Bounds on p-norms, over the signs, of suprema over the parameters. S is Σ σ_i h(x_i).

    Attributes:
        norm: For the Euclidean norm of S over the channels.
        entry: For its largest magnitude.
        shared: Channel c is t_c g_c, with t ≥ 0 and Σ t_c² ≤ 1. This is for |Σ σ_i g(x_i)|.
        sided: The same for the positive part of Σ σ_i g(x_i).
    """

    norm: Limits
    entry: Limits
    shared: Limits
    sided: Limits

    def times(self, factor: Array | Scalar) -> "Sizes":
        """For the values multiplied by one number."""
        return Sizes(*(factor * each for each in self))


def total(values: Array, power: Array | float, axis: int = 0) -> Array:
    """(Σ values^power)^(1/power), which neither overflows nor has a NaN gradient at 0."""
    xp = arrays_for(values)
    peak = values.max(axis)
    if values.shape[axis] == 1 or np.all(power == math.inf):
        return peak
    if np.all(power == 1):
        return values.sum(axis)
    peak = xp.where(peak > 0, held(peak), 1)
    shares = values / xp.expand_dims(peak, axis)
    power = 2 if np.all(power == 2) else np.reshape(power * 1.0, (1,) * (values.ndim - 1) + (-1,))
    if xp is np:
        return peak * (np.sum(shares**power, axis, keepdims=True) ** (1 / power)).squeeze(axis)
    live = shares != 0  # NaN, from an infinite value, must not pass for 0
    sums = xp.sum(xp.where(live, xp.where(live, shares, 1) ** power, 0), axis, keepdims=True)
    return xp.where(
        live.any(axis), peak * (xp.where(sums != 0, sums, 1) ** (1 / power)).squeeze(axis), 0
    )


@dataclasses.dataclass
class Pass:
    """One run through the layers.

    Attributes:
        order: p, of shape (1, columns).
        ones: Bounds on the p-norm of Σ σ_i, of that shape.
        data: The sizes of the layers that depend on the example alone.
        reach: For each activation, the largest magnitude of its argument. The first pass with
            p = ∞ fills it in.
        change: Whether the sizes are those of each value less its value at the centre.
    """

    xp: ModuleType
    order: np.ndarray
    ones: Array
    data: dict["Measured", Sizes]
    reach: dict["Layer", Array]
    change: bool = False

    def through(self, layers: Sequence["Layer"]) -> dict["Layer", Sizes]:
        """The sizes of `layers`, which come after their sources."""
        found: dict[Layer, Sizes] = {}
        for layer in layers:
            sizes = layer.sizes(self, *(found[source] for source in layer.sources))
            # After an overflow nothing is known, and a maximum could drop a NaN.
            found[layer] = Sizes(*(self.xp.where(each == each, each, math.inf) for each in sizes))
        return found

    @property
    def ranging(self) -> bool:
        """Whether the columns are examples."""
        return bool(self.order[0, 0] == math.inf)

    @property
    def squares(self) -> np.ndarray:
        """The power in which the p-norms of orthogonal parts add up. It is 2 only for p ≥ 2."""
        return np.minimum(self.order, 2)

    @property
    def sides(self) -> np.ndarray:
        """What an absolute value around a supremum costs."""
        return 2 ** (1 / self.order)

    def tight(
        self,
        channels: int,
        norm: Limits,
        entry: Limits,
        shared: Limits | None = None,
        sided: Limits | None = None,
    ) -> Sizes:
        """The sizes, each lowered to what the others imply."""
        least = self.xp.minimum
        entry = least(entry, norm)
        even = channels**0.5 * entry
        if self.ranging:
            norm = least(norm, even)
            return Sizes(norm, entry, norm, norm)
        shared = even if shared is None else least(shared, even)
        sided = shared if sided is None else least(sided, shared)
        shared = least(shared, self.sides * sided)
        return Sizes(least(norm, shared), least(entry, shared), shared, sided)  # type: ignore[arg-type]

    def added(self, terms: Sizes) -> Sizes:
        """The sizes of a sum, whose terms lie along axis 1."""
        power = np.where(self.order >= 2, 1, 2 / 3)
        norm, entry = terms.norm.sum(1), terms.entry.sum(1)
        if self.ranging:
            return Sizes(norm, entry, norm, norm)
        return Sizes(norm, entry, total(terms.shared, power, 1), total(terms.sided, power, 1))

    def sum(self, channels: int, *terms: Sizes) -> Sizes:
        """The sizes of the sum of some layers' values."""
        if self.order.min() >= 2:
            return self.tight(channels, *map(sum, zip(*terms, strict=True)))  # type: ignore[arg-type]
        stacked = (
            self.xp.stack(self.xp.broadcast_arrays(*parts), 1) for parts in zip(*terms, strict=True)
        )
        return self.tight(channels, *self.added(Sizes(*stacked)))

    def constant(self, norm: Array | Scalar, entry: Array | Scalar) -> Sizes:
        """The sizes of values that are the same for every example."""
        return Sizes(
            *(self.xp.reshape(each, (-1, 1)) * self.ones for each in (norm, entry, norm, norm))
        )

    def shifted(self, channels: int, given: Sizes) -> Sizes:
        """After 1-Lipschitz functions that vanish at 0, one for each channel and example."""
        if self.ranging:
            return given
        # Each t_c is rounded up to one of some scales, whose ratio is γ. Take the best such grid.
        ratios, scales = 2 ** np.arange(0.05, 3, 0.05)[:, None, None], np.arange(1, 200)[:, None]
        lengths = np.sqrt(
            np.minimum(
                ratios**2 + channels * ratios ** (2.0 - 2 * scales),
                np.where(scales == 1, channels, np.inf),
            )
        )
        sided = (lengths * (channels * scales) ** (1 / self.order)).min((0, 1))[None] * given.sided
        each = self.sides * given.entry
        norm, entry = channels ** (1 / self.squares) * each, channels ** (1 / self.order) * each
        return self.tight(channels, norm, entry, self.sides * sided, sided)


@dataclasses.dataclass(frozen=True, eq=False)
class Layer(abc.ABC):
    """Values for one example, of shape (positions, channels)."""

    sources: tuple["Layer", ...]
    shape: tuple[int, ...]

    @property
    def positions(self) -> int:
        """How many positions it has."""
        return self.shape[0]

    @property
    def channels(self) -> int:
        """The most channels that one has."""
        return self.shape[1]

    @abc.abstractmethod
    def sizes(self, run: Pass, *given: Sizes) -> Sizes:
        """Its sizes, from those of its sources."""

    @property
    def fixed(self) -> bool:
        """Whether no parameter changes it."""
        return False


@dataclasses.dataclass(frozen=True, eq=False)
class Measured(Layer):
    """The entries `index` of an array that depends on the example alone; −1 stands for 0."""

    array: int
    index: Annotated[np.ndarray, "positions channels"]
    fixed = True

    def sizes(self, run: Pass, *given: Sizes) -> Sizes:
        nothing = np.zeros(self.positions)
        return run.constant(nothing, nothing) if run.change else run.data[self]


@dataclasses.dataclass(frozen=True, eq=False)
class Bias(Layer):
    """The same for every example. The norm and largest entry at each position, and their change."""

    whole: tuple[Array, Array]
    change: tuple[Array, Array] | None

    def sizes(self, run: Pass, *given: Sizes) -> Sizes:
        nothing = (np.zeros(self.positions),) * 2
        return run.constant(*(self.change or nothing) if run.change else self.whole)

    @property
    def fixed(self) -> bool:
        return self.change is None


@dataclasses.dataclass(frozen=True, eq=False)
class Product(Layer):
    """A matrix times the channels at each position.

    Attributes:
        whole: The norms of the matrix.
        change: Those of its difference from the centre, unless it is frozen.
        centre: The source's values at the centre.
        entrywise: Whether its set suits the largest entry of the source better than its norm.
    """

    whole: Norms
    change: Norms | None
    centre: Measured
    entrywise: bool = False

    def sizes(self, run: Pass, *given: Sizes) -> Sizes:
        found = self.times(run, self.whole, *given)
        if not run.change or self.change is None:
            return found
        return run.sum(self.channels, found, self.times(run, self.change, run.data[self.centre]))

    def times(self, run: Pass, by: Norms, given: Sizes) -> Sizes:
        """The rule, for a matrix with these norms."""
        least, (norm, entry, *_) = run.xp.minimum, given
        shared = least(by.frobenius * norm, by.rows_l1 * entry)
        entry = least(by.row * norm, by.row_l1 * entry)
        return run.tight(self.channels, least(by.operator * norm, shared), entry, shared)


class Scale(Product):
    """A factor on each value, of either sign: a product with a diagonal matrix."""

    def times(self, run: Pass, by: Norms, given: Sizes) -> Sizes:
        return given._replace(sided=given.shared).times(by.entry)


@dataclasses.dataclass(frozen=True, eq=False)
class Patches(Layer):
    """Values gathered from the source's positions `places`, each channel at most `counts` times."""

    places: Annotated[np.ndarray, "positions most"]
    counts: Annotated[np.ndarray, "positions most"]

    def sizes(self, run: Pass, *given: Sizes) -> Sizes:
        (source,), roots = given, np.sqrt(self.counts)[..., None]
        norm = total(roots * source.norm[self.places], run.squares, 1)
        entry = total(np.sign(roots) * source.entry[self.places], run.order, 1)
        if self.places.shape[1] > 1 or run.ranging:
            return run.tight(self.channels, norm, entry)
        return run.tight(
            self.channels,
            norm,
            entry,
            *(roots[:, 0] * each[self.places[:, 0]] for each in source[2:]),
        )


class Joined(Layer):
    """The positions of one source after another."""

    def sizes(self, run: Pass, *given: Sizes) -> Sizes:
        return Sizes(*map(run.xp.concatenate, zip(*given, strict=True)))


class Added(Layer):
    """Each position adds up its own run of consecutive positions from each source."""

    def sizes(self, run: Pass, *given: Sizes) -> Sizes:
        return run.tight(self.channels, *run.added(_terms(run, self.positions, given)))


def _terms(run: Pass, positions: int, given: Sequence[Sizes]) -> Sizes:
    """The sizes of each position's terms, along axis 1."""
    fields = (
        [part.reshape(positions, -1, part.shape[1]) for part in parts]
        for parts in zip(*given, strict=True)
    )
    return Sizes(
        *(parts[0] if len(parts) == 1 else run.xp.concatenate(parts, 1) for parts in fields)
    )


class Largest(Layer):
    """As `Added`, but the largest of the terms, or the least."""

    def sizes(self, run: Pass, *given: Sizes) -> Sizes:
        terms = _terms(run, self.positions, given)
        if run.ranging:
            return run.tight(self.channels, total(terms.norm, 2, 1), terms.entry.max(1))
        both = run.added(terms)
        if run.change:
            return run.shifted(self.channels, both)
        shared = run.sides * both.sided
        return run.tight(self.channels, shared, run.sides * both.entry, shared, both.sided)


@dataclasses.dataclass(frozen=True, eq=False)
class Activate(Layer):
    """One function of each value. `name` says which, for a message."""

    function: Activation
    name: str

    def sizes(self, run: Pass, *given: Sizes) -> Sizes:
        (source,), phi = given, self.function
        if run.ranging and not run.change:
            run.reach[self] = source.entry.max(0, keepdims=True)
            found = self._range(run, source)
        elif run.ranging:
            found = source.times(within(phi.slopes, run.reach[self]))
        else:
            each = [self._moments(run, source, split) for split in phi.splits]
            found = Sizes(
                *(functools.reduce(run.xp.minimum, parts) for parts in zip(*each, strict=True))
            )
        if run.change or not phi.offset:
            return found
        offset = run.constant(self.channels**0.5 * abs(phi.offset), abs(phi.offset))
        return run.sum(self.channels, found, offset)

    def _range(self, run: Pass, source: Sizes) -> Sizes:
        phi, reach, root = self.function, run.reach[self], self.channels**0.5
        if phi.is_tanh:
            return run.tight(
                self.channels, root * run.xp.tanh(source.norm / root), run.xp.tanh(source.entry)
            )
        slope = within(phi.slopes, reach)
        most = within(np.maximum(phi.hi - phi.offset, phi.offset - phi.lo), reach)
        entry = run.xp.where(
            most < UNPROVED / 2, run.xp.minimum(slope * source.entry, most), slope * source.entry
        )
        return run.tight(self.channels, slope * source.norm, entry)

    def _moments(self, run: Pass, source: Sizes, split: Split) -> Sizes:
        linear, kink, rest = abs(split.linear), abs(split.kink), within(split.rest, run.reach[self])
        if run.change:
            bent = run.shifted(self.channels, source).times(kink + rest)
            return run.sum(self.channels, source.times(linear), bent)
        folded = run.sides * source.sided
        kinked = Sizes(folded, run.sides * source.entry, folded, source.sided).times(kink)
        plain = run.sum(self.channels, source.times(linear), kinked)
        plain = plain._replace(sided=(linear + kink) * source.sided)
        if not split.rest[:-1].any():  # ReLU and its kin
            return plain.times(1.0 + rest)
        # The j-th largest t_c is at most 1/√j, and each j is contracted by itself.
        each, entry = (
            (source.shared, source.entry)
            if self.function.odd
            else (folded, run.sides * source.entry)
        )
        harmonic = _series(self.channels, 1) ** 0.5
        norm = np.where(run.order >= 2, harmonic, _series(self.channels, 0.5)) * each
        shared = harmonic * self.channels ** (1 / run.order) * each
        return run.sum(
            self.channels, plain, run.tight(self.channels, norm, entry, shared).times(rest)
        )


def _series(count: int, power: float) -> float:
    """Σ j^−power up to `count`. Past 65,536 terms an integral bounds it, as near as rounding."""
    summed = min(count, 2**16)
    ends = np.array([summed, count]) + 0.5
    rest = np.log(ends) if power == 1 else ends ** (1 - power) / (1 - power)
    return float(np.sum(np.arange(1.0, summed + 1) ** -power) + rest[1] - rest[0])
