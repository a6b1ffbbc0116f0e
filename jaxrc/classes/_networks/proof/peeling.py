"""Runs the rules of a network's layers on a sample: for its range, then for its complexity."""

import dataclasses
import functools
import graphlib
import math
from collections.abc import Iterator, Sequence
from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn

from jaxrc._core.compiling import compiled
from jaxrc._core.device import profile
from jaxrc._core.errors import NoProofError
from jaxrc._core.jaxprs import evaluate, shape_of, walk
from jaxrc._core.recording import Recording
from jaxrc._core.tracing import arrays_for, divisor, held, is_traced, known, require
from jaxrc._core.types import Array, Scalar
from jaxrc._data.padding import grid_rows, padded
from jaxrc.classes._networks.proof import moments
from jaxrc.classes._networks.proof.activation import UNPROVED, within
from jaxrc.classes._networks.proof.arrays import Free, Hidden, Weights
from jaxrc.classes._networks.proof.indices import grouped, numbered
from jaxrc.classes._networks.proof.reading import ROW, read
from jaxrc.classes._networks.proof.rules import (
    Activate,
    Added,
    Layer,
    Measured,
    Pass,
    Product,
    Sizes,
    total,
)
from jaxrc.classes.base import ScoreRange
from jaxrc.sets import Set

_ROOM = 2.0**-16  # covers rounding, in the bound and in the model's own arithmetic
_STEP = 2.0**-6  # for the slopes of the bound of order 1
_MAX_DRAWN = 2**28  # entries of a table whose linear class may stand in the bound
_QUIETLY = np.errstate(over="ignore", invalid="ignore")


class Described(NamedTuple):
    """A network on a sample.

    Attributes:
        one: The scores of one example, from one array for each of `sets` and the example's row.
        names: For each array, its leaves' paths, each after the number of the leaf's first entry.
        valid: 1, or NaN for traced inputs that are not.
    """

    one: Recording
    sets: tuple[Set, ...]
    names: tuple[tuple[tuple[int, str], ...], ...]
    x: Array
    valid: Scalar


class FirstOrder(NamedTuple):
    """slope · E‖Σ σ_i table_i‖ + shift · E|Σ σ_i|, in the maximum norm if `entrywise`."""

    table: Array
    entrywise: bool
    slope: Scalar
    shift: Scalar


class Peeling:
    """A network's layers on a sample. Raises `NoProofError` where one has no rule.

    Attributes:
        scores: A proved range for each example.
        modes: Whether each pass bounds the values whole, or their change from the centre.
        data: The layers that depend on the example alone and that some pass needs.
    """

    @_QUIETLY
    def __init__(self, described: Described, traced: bool) -> None:
        self.one, self.x, self.valid = described.one, described.x, described.valid
        self.xp = jnp if traced or is_traced(self.one) else np
        arrays = self.one.code.jaxpr.invars[len(self.one.constants) : -1]
        shapes = [shape_of(var).shape for var in arrays]
        parameters = list(map(_parameter, described.sets, shapes, described.names))
        self.centre = [each.offset for each in parameters]
        for each in parameters:  # a bad traced radius, which a bounded activation would hide
            self.valid = self.valid + known(0 * self.xp.sum(each.factor))
        scores, middle = read(self.one, parameters, self.x.shape[1:])
        self.outputs, self.middle = scores.index.size, middle.layer(numbered(1, scores.index.size))
        table = grouped(scores.positions.reshape(-1, 1))[0]
        self.counts = (table >= 0).sum(1, keepdims=True)
        self.last, varying = _stripped(scores)
        self.output, self.varying = scores.layer(table), varying.layer(table)
        self.layers = _in_order(self.output, self.varying)
        self.modes = (False, True) if _has_centre(self.layers) else (False,)
        data = [layer for layer in self.layers if isinstance(layer, Measured)]
        if True in self.modes:
            data += [
                each.centre for each in self.layers if isinstance(each, Product) and each.change
            ]
        self.data = list(dict.fromkeys(data))
        pieces = [self._range(arrays) for _, arrays in self._pieces()]
        ends = self.xp.concatenate([piece[0] for piece in pieces], 1)
        if not (is_traced(ends) or np.isfinite(ends).all()):
            raise NoProofError(
                "the network's range overflows, or it holds a value that is not finite"
            )
        self.valid = self.valid * require(self.xp.isfinite(ends).all(), "")
        self.scores = ScoreRange(ends[0], ends[1], "proved").widened(_ROOM)
        self.reach = {
            layer: functools.reduce(self.xp.maximum, [piece[1][layer] for piece in pieces])
            for layer in pieces[0][1]
        }
        for layer in (each for each in self.layers if isinstance(each, Activate)):
            reach = self.reach[layer].max()
            proved = within(layer.function.slopes, reach) < UNPROVED
            if not (is_traced(proved) or proved):
                raise NoProofError(
                    f"no Lipschitz constant is proved up to ±{reach:.3g} for {layer.name}"
                )
            self.valid = self.valid * require(proved, layer.name)

    def _pieces(self) -> Iterator[tuple[slice, dict[int, Array]]]:
        """Some rows at a time, with the arrays that the layers need, at the centre."""
        needed = [*self.data, *[self.middle] * (True in self.modes)]
        numbers = tuple(sorted({layer.array for layer in needed} - {ROW}))
        widths = [each.index.size for each in needed] + [each.positions for each in self.layers]
        rows = len(self.x)
        step = rows if self.xp is jnp else profile().step(rows, 4 * max(widths), 32)
        for start in range(0, rows, step):
            x = self.x[start : start + step]
            found = []
            if numbers:
                height = grid_rows(len(x)) if isinstance(x, np.ndarray) else len(x)
                own = padded(x, (height,), repeat=True)
                found = _at_centre(self.one, self.centre, own, numbers=numbers)
            arrays = (self.xp.asarray(each)[: len(x)] for each in (x, *found))
            yield slice(start, start + step), dict(zip((ROW, *numbers), arrays, strict=True))

    def _range(self, arrays: dict[int, Array]) -> tuple[Array, dict[Layer, Array]]:
        """Some examples' range of scores; and the largest value into activations and in data."""
        xp, sizes = self.xp, dict[Measured, Sizes]()
        run = Pass(xp, np.full((1, 1), math.inf), xp.ones((1, len(arrays[ROW]))), sizes, {})
        for layer in self.data:
            values = xp.abs(moments.entries(layer, arrays[layer.array]))
            sizes[layer] = run.tight(layer.channels, total(values, 2, 1), values.max(1))
        reach = run.through(self.layers)[self.output].entry.max(0)
        lo, hi = -reach, reach
        if self.last is not None:
            phi, given = self.last.function, run.reach[self.last][0]
            least, most = within(phi.lo, given), within(phi.hi, given)
            lo = xp.where(least > -UNPROVED, xp.maximum(lo, least), lo)
            hi = xp.where(most < UNPROVED, xp.minimum(hi, most), hi)
        if True in self.modes:
            middle = moments.entries(self.middle, arrays[self.middle.array])[0]
            change = dataclasses.replace(run, change=True).through(self.layers)[self.output]
            room = change.entry.max(0) + _ROOM * reach
            lo, hi = xp.fmax(lo, middle.min(0) - room), xp.fmin(hi, middle.max(0) + room)
        largest = run.reach | {layer: each.entry for layer, each in sizes.items()}
        return xp.stack([lo, hi]), {
            layer: held(each).max(1, keepdims=True) for layer, each in largest.items()
        }

    @_QUIETLY
    def bounds(self, factors: Array | None) -> tuple[Scalar, FirstOrder | None]:
        """The least closed form for E sup Σ factor_i σ_i f(x_i); and a bound that may be less."""
        xp = jnp if is_traced(factors) else self.xp
        factors = xp.ones(len(self.x)) if factors is None else xp.asarray(factors, float)
        peaks = {each: xp.where(self.reach[each] > 0, self.reach[each], 1) for each in self.data}
        grams: dict[Measured, Array | float] = dict.fromkeys(self.data, 0.0)
        for rows, arrays in self._pieces():
            for layer, peak in peaks.items():
                values = moments.entries(layer, arrays[layer.array]) / peak[..., None]
                grams[layer] += moments.gram(values * factors[None, None, rows], len(self.x))
        ones, sizes = total(abs(factors), 2) * moments.GAUSSIAN[None], dict[Measured, Sizes]()
        run = Pass(xp, moments.ORDERS[None], ones, sizes, self.reach)
        for layer, gram in grams.items():
            sizes[layer] = moments.sizes(run, xp.asarray(gram), layer.channels).times(peaks[layer])
        by_range = self.outputs * xp.sum(abs(factors) * (self.scores.hi / 2 - self.scores.lo / 2))
        found = [self._total(dataclasses.replace(run, change=change)) for change in self.modes]
        closed = known(xp.fmin(xp.nanmin(xp.concatenate(found)) * (1 + _ROOM), by_range))
        if not (is_traced(closed) or math.isfinite(closed)):
            raise NoProofError("the bound on the network overflows float64")
        return closed, self._first_order(run, closed)

    def _total(self, run: Pass) -> Annotated[Array, "orders"]:
        """The bound of each order. Every output has signs of its own."""
        found, last = run.through(self.layers)[self.varying], self.last
        each = run.xp.minimum(
            self.counts * 1.0 * found.entry, self.counts ** (1 / run.squares) * found.sided
        )
        slope = 1.0 if last is None else within(last.function.slopes, self.reach[last])
        return (each * slope).sum(0) * (1 + 4 * len(self.layers) * float(np.finfo(each.dtype).eps))

    def _first_order(self, run: Pass, closed: Scalar) -> FirstOrder | None:
        """The bound of order 1, for a network whose example goes into one dense layer.

        It is concave in E‖S‖ and E|Σσ|, and grows in proportion to the two. So it lies under the
        plane whose slopes are those of its secants from below.
        """
        users = [each for each in self.layers if any(isinstance(s, Measured) for s in each.sources)]
        if len(users) != 1 or not isinstance(first := users[0], Product) or first.positions > 1:
            return None
        table, root = first.centre, first.centre.channels**0.5
        if table.channels * len(self.x) > _MAX_DRAWN:
            return None
        second, fourth = held(run.data[table].norm[0, :2])
        usual = held(run.data[table].entry[0, -1]) if first.entrywise else second
        usual, count = divisor(known(usual)), divisor(known(held(run.ones[0, 0])))
        lengths, ones = (
            size * (1 - _STEP * np.eye(3)[k : k + 1]) for k, size in ((1, usual), (2, count))
        )
        given = Sizes(
            root * lengths if first.entrywise else lengths, lengths, *[root * lengths] * 2
        )
        bound, *less = self._total(Pass(run.xp, np.ones((1, 3)), ones, {table: given}, self.reach))
        bound = bound * (1 + 16 * float(np.finfo(bound.dtype).eps))
        slope, shift = (
            known((bound - each) / _STEP / size)
            for each, size in zip(less, (usual, count), strict=True)
        )
        # Hölder's inequality bounds E‖S‖ from below, which often settles it without a draw.
        least = 0.0 if first.entrywise else slope * second * (second / divisor(fourth)) ** 2
        if not (is_traced(least, slope) or (least < closed and math.isfinite(slope + shift))):
            return None
        parts = [
            moments.entries(table, arrays[table.array], None)[0].T for _, arrays in self._pieces()
        ]
        return FirstOrder(run.xp.concatenate(parts), first.entrywise, slope, shift)


def _parameter(each: Set, shape: tuple[int, ...], names: tuple[tuple[int, str], ...]) -> Weights:
    unit, *frame = each.frame()
    centre, scale = (arrays_for(v).broadcast_to(v, shape) if np.ndim(v) else v for v in frame)
    return Weights(shape, centre, scale, Free(unit, shape, names), numbered(*shape))


def _stripped(scores: Hidden) -> tuple[Activate | None, Hidden]:
    """A last activation, which plain contraction bounds; and what goes in, less any fixed terms."""
    layer = scores.source
    last = layer if isinstance(layer, Activate) else None
    layer = layer if last is None else last.sources[0]
    while isinstance(layer, Added):
        first, *others = [each for each in layer.sources if not each.fixed] or layer.sources
        if others or first.positions != layer.positions:
            break
        layer = first
    return last, dataclasses.replace(scores, source=layer)


def _in_order(*outputs: Layer) -> list[Layer]:
    """The layers that `outputs` need, each after its sources."""
    sources, waiting = {}, list(outputs)
    while waiting:
        if (layer := waiting.pop()) not in sources:
            sources[layer] = layer.sources
            waiting += layer.sources
    return list(graphlib.TopologicalSorter(sources).static_order())


def _has_centre(layers: list[Layer]) -> bool:
    """Whether the values at the sets' centre are not 0, so that their change may be less."""
    products = (each for each in layers if isinstance(each, Product))
    terms = (term for each in layers if not isinstance(each, Product) for term in each.sources)
    return (
        any(each.change is not None and each.change is not each.whole for each in products)
        or any(term.fixed for term in terms)
        or layers[-1].fixed
    )


@compiled
def _at_centre(
    one: Recording, centre: list[Array | Scalar], x: Array, *, numbers: tuple[int, ...]
) -> list[jax.Array]:
    """The program's arrays with these numbers, for each example, at the sets' centre."""
    avals = [shape_of(var) for var in one.code.jaxpr.invars[len(one.constants) : -1]]
    point = [
        jnp.broadcast_to(jnp.asarray(v, a.dtype), a.shape)
        for v, a in zip(centre, avals, strict=True)
    ]

    def arrays(row: Array) -> list[Array]:
        found = [row]

        def equation(eqn: JaxprEqn, operands: list[Array]) -> Sequence[Array]:
            found.extend(results := evaluate(eqn, operands))
            return results

        walk(one.code.jaxpr, [*one.constants, *point, row], equation, lambda value: value)
        return [found[number] for number in numbers]

    return jax.vmap(arrays)(x)  # type: ignore[return-value]
