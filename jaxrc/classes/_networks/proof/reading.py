"""Reads the program that scores one example into layers, each of which has a rule."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn

from jaxrc._core.errors import NoProofError
from jaxrc._core.jaxprs import evaluate, shape_of, walk
from jaxrc._core.recording import Recording
from jaxrc._core.tracing import arrays_for, is_traced
from jaxrc._core.types import Array
from jaxrc._lipschitz.interpreter import IDENTITIES
from jaxrc._lipschitz.rules import RULES
from jaxrc.classes._networks.proof.arrays import Features, Free, Hidden, Operation, Weights
from jaxrc.classes._networks.proof.indices import MOVES, grouped, moved, numbered, take, windows
from jaxrc.classes._networks.proof.rules import Added, Joined, Largest, Product, Scale

ROW = 0
"""The number of the example's own array. Each result of an equation has the next number."""

_FLOATS = (np.float32, np.float64)
_POOLS: dict[str, type[Added | Largest]] = {"sum": Added, "max": Largest, "min": Largest}


class _Unread(NamedTuple):
    """An array without a rule. That matters only if the scores depend on it."""

    reason: str


type Value = Weights | Features | Hidden


def read(
    one: Recording, parameters: Sequence[Weights], row: tuple[int, ...]
) -> tuple[Hidden, Features]:
    """The scores as entries of a layer, and their values at the centre. Raises `NoProofError`."""
    inputs: list[Value | _Unread] = [
        *map(_constant, one.constants),
        *parameters,
        Features(numbered(*row), ROW),
    ]
    (scores,) = walk(one.code.jaxpr, inputs, _Reader().equation, _constant)
    if isinstance(scores, _Unread):
        raise NoProofError(scores.reason)
    if isinstance(scores, Weights):
        raise NoProofError("the scores do not depend on the example")
    return _hidden(scores).activated(), _centre(scores)


def _constant(value: Array) -> Weights:
    plain = is_traced(value) or jax.dtypes.issubdtype(jnp.result_type(value), jax.dtypes.prng_key)
    return Weights(np.shape(value), value if plain else np.asarray(value))


def _is_constant(value: Value) -> bool:
    return isinstance(value, Weights) and value.free is None


def _hidden(value: Value) -> Hidden:
    """Any array as a layer, with its last axis for the channels."""
    if isinstance(value, Hidden):
        return value
    index = numbered(*value.shape)
    layer = value.layer(index.reshape(-1, value.shape[-1] if value.shape else 1))
    return Hidden(index, layer, value.parameter, array=-1)


def _centre(value: Features | Hidden) -> Features:
    return value if isinstance(value, Features) else Features(numbered(*value.shape), value.array)


def _spread(value: Value, shape: tuple[int, ...]) -> np.ndarray:
    """The place in `value` of each entry of its broadcast to `shape`."""
    return np.broadcast_to(numbered(*value.shape), shape)


class _Reader:
    def __init__(self) -> None:
        self.numbers = itertools.count(ROW + 1)
        self.multiplied: dict[Free, np.ndarray] = {}

    def equation(self, eqn: JaxprEqn, operands: list[Value | _Unread]) -> list[Value | _Unread]:
        numbers = [next(self.numbers) for _ in eqn.outvars]
        given = [each for each in operands if not isinstance(each, _Unread)]
        if len(given) < len(operands):
            return [next(each for each in operands if isinstance(each, _Unread))] * len(numbers)
        try:
            found = self._results(eqn, given, numbers)
        except NoProofError as error:
            last = next((each.parameter for each in given[::-1] if each.parameter), "")
            where = f", which follows the parameter {last!r}" if last else ""
            reason = f"no rule bounds the primitive {eqn.primitive.name!r}{where}: {error}"
            return [_Unread(reason)] * len(numbers)
        pairs = zip(found, numbers, strict=True)
        return [
            dataclasses.replace(each, array=n) if isinstance(each, Hidden) else each
            for each, n in pairs
        ]

    def _results(self, eqn: JaxprEqn, given: list[Value], numbers: list[int]) -> Sequence[Value]:
        name, avals = eqn.primitive.name, [shape_of(var) for var in eqn.outvars]
        if all(map(_is_constant, given)):
            return _folded(eqn, given)  # type: ignore[arg-type]
        dtypes = {getattr(shape_of(var), "dtype", None) for var in (*eqn.invars, *eqn.outvars)}
        if name in (*IDENTITIES, "device_put", "optimization_barrier") or (
            name == "convert_element_type" and all(d in _FLOATS for d in dtypes)
        ):
            return given
        if MOVES.get(name) and all(map(_is_constant, given[1:])):
            others = [
                _array(each, shape_of(var).dtype)
                for each, var in zip(given[1:], eqn.invars[1:], strict=True)
            ]
            found = None if is_traced(others) else moved(eqn, [numbered(*given[0].shape)], others)
            if found and all(places.min(initial=0) >= 0 for places in found):
                return [given[0].at(places) for places in found]
        if all(isinstance(each, Features) or _is_constant(each) for each in given):
            return [
                Features(numbered(*aval.shape), n) for aval, n in zip(avals, numbers, strict=True)
            ]
        return [self._hidden(eqn, given, numbers[0])]

    def _hidden(self, eqn: JaxprEqn, given: list[Value], number: int) -> Value:
        """The result of an equation that a parameter reaches."""
        name, shape, dtype = (
            eqn.primitive.name,
            *attrgetter("shape", "dtype")(shape_of(eqn.outvars[0])),
        )
        if dtype not in (*_FLOATS, np.bool_):
            raise NoProofError(f"it rounds to {dtype}")
        pool = _POOLS.get(name.removeprefix("reduce_").removeprefix("window_"))
        if name in MOVES and not MOVES[name]:
            return _joined(eqn, given)
        if any(0 in each.shape for each in given):
            raise NoProofError("an array is empty")
        if name == "select_n" and (masked := _masked(given)):
            name, given = "mul", masked
        if name in ("dot_general", "conv_general_dilated"):
            return self._product(eqn, given, shape)
        if name.startswith("reduce_") and pool and dtype in _FLOATS:
            return _pooled(eqn, _hidden(given[0]), pool, shape)
        found = _affine(name, given, shape) or (
            _stepped(eqn, given, shape, number) if name == eqn.primitive.name else None
        )
        if found is None and dtype in _FLOATS:
            found = _scaled(name, given, shape) or _combined(name, given, shape)
        if found is None:
            both = sum(not _is_constant(each) for each in given) > 1
            raise NoProofError(
                "it joins two arrays that are both free to vary" if both else "it has none"
            )
        return found

    def _product(self, eqn: JaxprEqn, given: list[Value], shape: tuple[int, ...]) -> Hidden:
        """A dense layer or a convolution: a matrix times the patch at each position."""
        first = isinstance(given[0], Weights)
        weights, values = given if first else given[::-1]
        if not isinstance(weights, Weights) or isinstance(values, Weights):
            raise NoProofError(
                "it needs one array of weights on one side, and the example's values on the other"
            )
        places = [numbered(*each.shape) for each in given]
        if eqn.primitive.name == "dot_general":
            patches, matrix, index = _dense(eqn, places, first)
        elif first or eqn.params["batch_group_count"] > 1:
            raise NoProofError("it takes the example for its kernel")
        else:
            patches, matrix, index = _convolution(eqn, places[0], places[1], shape)
        weights = weights.at(matrix)
        if weights.free is not None and weights.index is not None:
            used = self.multiplied.setdefault(
                weights.free, np.zeros(math.prod(weights.free.shape), bool)
            )
            if used[weights.index].any():
                raise NoProofError(f"the parameter {weights.parameter!r} is tied, in two products")
            used[weights.index] = True
        centre = _centre(values).layer(patches)
        source = centre if isinstance(values, Features) else values.layer(patches)
        layer = Product(
            (source,), (len(patches), len(matrix)), *weights.norms(), centre, weights.entrywise
        )
        return Hidden(index, layer, weights.parameter or values.parameter)


def _array(constant: Value, dtype: np.dtype) -> Array:
    """A constant at its full shape."""
    assert isinstance(constant, Weights)
    if (
        np.shape(constant.offset) == constant.shape
        and getattr(constant.offset, "dtype", None) == dtype
    ):
        return constant.offset  # type: ignore[return-value]
    xp = arrays_for(constant.offset)
    return xp.broadcast_to(xp.asarray(constant.offset, dtype), constant.shape)


def _folded(eqn: JaxprEqn, given: list[Weights]) -> list[Weights]:
    """Constants are worked out at once. A number that is spread over an array stays a number."""
    if eqn.primitive.name == "broadcast_in_dim" and given[0].number is not None:
        return [Weights(eqn.params["shape"], np.reshape(given[0].offset, ()))]
    operands = [
        _array(each, shape_of(var).dtype) for each, var in zip(given, eqn.invars, strict=True)
    ]
    with jax.ensure_compile_time_eval():
        return list(map(_constant, evaluate(eqn, operands)))


def _dense(eqn: JaxprEqn, places: list[np.ndarray], first: bool) -> tuple[np.ndarray, ...]:
    """The patches, the matrix, and the place of each result. A batch of matrices is stacked."""
    parts, sizes = [], []
    for own, inner, batch in zip(places, *eqn.params["dimension_numbers"], strict=True):
        free = [axis for axis in range(own.ndim) if axis not in (*inner, *batch)]
        sizes.append([own.shape[axis] for axis in free])
        groups = [own.shape[axis] for axis in batch]
        parts.append(
            own.transpose(*batch, *free, *inner).reshape(
                math.prod(groups), math.prod(sizes[-1]), -1
            )
        )
    matrices, values = parts if first else parts[::-1]
    index = numbered(values.shape[1], *matrices.shape[:2]).transpose(
        (1, 2, 0) if first else (1, 0, 2)
    )
    patches = values.swapaxes(0, 1).reshape(values.shape[1], -1)
    return (
        patches,
        matrices.reshape(-1, matrices.shape[2]),
        index.reshape(groups + sizes[0] + sizes[1]),
    )


def _convolution(
    eqn: JaxprEqn, image: np.ndarray, kernel: np.ndarray, shape: tuple[int, ...]
) -> tuple[np.ndarray, ...]:
    """As `_dense`. With groups of channels, the patch is that of all the groups."""
    params = eqn.params
    (batch, channel, *space), order, (out_batch, out_channel, *out_space) = params[
        "dimension_numbers"
    ]
    kernel = kernel.transpose(order)
    geometry = (
        (1, *part, 1)
        for part in (
            kernel.shape[2:],
            params["window_strides"],
            params["lhs_dilation"],
            params["rhs_dilation"],
        )
    )
    sizes, strides, *dilations = geometry
    padding = ((0, 0), *params["padding"], (0, 0))
    patches = windows(image.transpose(batch, *space, channel), sizes, strides, padding, *dilations)
    axes = (out_batch, *out_space, out_channel)
    index = numbered(*(shape[axis] for axis in axes)).transpose(np.argsort(axes))
    return (
        patches.reshape(-1, math.prod(patches.shape[-2:])),
        kernel.reshape(len(kernel), -1),
        index,
    )


def _pooled(
    eqn: JaxprEqn, values: Hidden, pool: type[Added | Largest], shape: tuple[int, ...]
) -> Hidden:
    """A sum or a maximum over windows, or over whole axes."""
    places, params = numbered(*values.shape), eqn.params
    if "axes" in params:
        members = np.moveaxis(places, params["axes"], range(-len(params["axes"]), 0))
    else:
        names = (
            "window_dimensions",
            "window_strides",
            "padding",
            "base_dilation",
            "window_dilation",
        )
        members = windows(places, *(params[name] for name in names))
    members = members.reshape(math.prod(shape), -1)
    if pool is Largest and (members < 0).all(1).any():
        raise NoProofError("a window holds nothing but padding, and so is infinite")
    positions = np.asarray(take(values.positions, members))
    if (
        pool is Added and (positions == positions[:, :1]).all()
    ):  # over channels: a product with ones
        ones = Weights((1, members.shape[1]), 1.0).norms()
        layer = Product(
            (values.layer(members),), (len(members), 1), *ones, _centre(values).layer(members)
        )
        return Hidden(numbered(*shape), layer, values.parameter)
    table, index = grouped(positions)
    terms = np.where(table[:, None] < 0, -1, members[table].swapaxes(1, 2))
    source = values.layer(terms.reshape(-1, table.shape[1]))
    return Hidden(index.reshape(shape), pool((source,), table.shape), values.parameter)


def _joined(eqn: JaxprEqn, given: list[Value]) -> Hidden:
    """Arrays side by side, or one with padding."""
    zero = [0 in each.shape or _is_zero(each) for each in given]
    parts = [_hidden(each).activated() for each, skip in zip(given, zero, strict=True) if not skip]
    sources = tuple(part.source for part in parts)
    channels, starts = (
        max(each.channels for each in sources),
        np.cumsum([0, *(each.positions for each in sources)]),
    )
    own = (
        np.where(
            part.index < 0,
            -1,
            (start + part.positions) * channels + part.index % part.source.channels,
        )
        for part, start in zip(parts, starts, strict=False)
    )
    indices = [
        np.full(each.shape, -1, np.int32) if skip else next(own).astype(np.int32)
        for each, skip in zip(given, zero, strict=True)
    ]
    layer = sources[0] if len(sources) == 1 else Joined(sources, (int(starts[-1]), channels))
    joined = Hidden(moved(eqn, indices, [])[0], layer, max(part.parameter for part in parts))
    if not (padding := joined.index < 0).any():
        return joined
    # Zeros become positions of their own, so that later layers need not know of them.
    keys = np.where(
        padding, -1 - padding.cumsum().reshape(padding.shape) // channels, joined.positions
    )
    table, index = grouped(keys.reshape(-1, 1))
    return Hidden(index.reshape(joined.shape), joined.layer(table), joined.parameter)


def _is_zero(value: Value) -> bool:
    return isinstance(value, Weights) and value.number == 0


def _masked(given: list[Value]) -> list[Value] | None:
    """The two factors of `where(mask, values, 0)` or `where(mask, 0, values)` for a fixed mask."""
    if len(given) != 3 or not _is_constant(given[0]) or not any(map(_is_zero, given[1:])):
        return None
    kept = 2 if _is_zero(given[1]) else 1
    return [
        given[kept],
        _constant((_array(given[0], np.dtype(int)) == kept - 1).astype(np.float32)),
    ]


def _affine(name: str, given: list[Value], shape: tuple[int, ...]) -> Weights | None:
    """Weights that are shifted or scaled by constants are still weights."""
    if not all(isinstance(each, Weights) for each in given) or name not in (
        "neg",
        "add",
        "sub",
        "mul",
        "div",
    ):
        return None
    parts: list[Weights] = [each.at(_spread(each, shape)) for each in given]  # type: ignore[misc]
    first = parts[0].free is not None
    own, *other = parts if first else parts[::-1]
    if (other and other[0].free) or (name == "div" and not first):
        return None
    xp = arrays_for(own.offset, own.factor, [each.offset for each in other])
    constant = xp.asarray(other[0].offset, float) if other else 0.0
    gain, shift = {
        "neg": (-1.0, 0.0),
        "add": (1.0, constant),
        "sub": (1.0, -constant) if first else (-1.0, constant),
        "mul": (constant, 0.0),
    }.get(name) or (1 / constant, 0.0)
    return dataclasses.replace(own, offset=own.offset * gain + shift, factor=own.factor * gain)


def _stepped(
    eqn: JaxprEqn, given: list[Value], shape: tuple[int, ...], number: int
) -> Hidden | None:
    """A function of single numbers and of one layer's value at the same place: an activation."""
    hidden = [each.at(_spread(each, shape)) for each in given if isinstance(each, Hidden)]
    numbers = [each.number for each in given if isinstance(each, Weights)]
    if eqn.primitive.name not in (*RULES, "convert_element_type") or not hidden or None in numbers:
        return None
    first = hidden[0]
    alike = all(
        each.source is first.source and np.array_equal(each.index, first.index) for each in hidden
    )
    if not alike or len(hidden) + len(numbers) < len(given):
        return None
    operands = tuple(
        max(each.steps, default=None)
        if isinstance(each, Hidden)
        else _scalar(each, shape_of(var).dtype)
        for each, var in zip(given, eqn.invars, strict=True)
    )
    steps: dict[int, Operation] = {at: step for each in hidden for at, step in each.steps.items()}
    return dataclasses.replace(first, steps=steps | {number: (eqn, operands)})


def _scalar(constant: Value, dtype: np.dtype) -> np.generic:
    """A constant as the program has it, widened so that the prover can work in float64."""
    assert isinstance(constant, Weights)
    value = np.asarray(constant.number).astype(dtype)
    return np.dtype(np.float64 if dtype in _FLOATS else dtype).type(value)


def _arranged(given: list[Value], shape: tuple[int, ...]) -> tuple[list[np.ndarray], np.ndarray]:
    """A table for each operand in one arrangement, and the place of each result in that."""
    lead = max(
        map(_hidden, [each for each in given if isinstance(each, Hidden)] or given[:1]),
        key=lambda each: each.source.channels,
    )
    table, index = grouped(np.broadcast_to(lead.positions, shape).reshape(-1, 1))
    return [np.asarray(take(_spread(each, shape), table)) for each in given], index.reshape(shape)


def _scaled(name: str, given: list[Value], shape: tuple[int, ...]) -> Hidden | None:
    """The example's values times weights, entry by entry, as in batch normalisation."""
    if name not in ("mul", "div"):
        return None
    values, weights = given[::-1] if name == "mul" and isinstance(given[0], Weights) else given
    if (
        not isinstance(weights, Weights)
        or isinstance(values, Weights)
        or (name == "div" and weights.free)
    ):
        return None
    weights = Weights(weights.shape, 1 / weights.offset) if name == "div" else weights
    (table,), index = _arranged([values], shape)
    centre = _centre(values).layer(table)
    source = centre if isinstance(values, Features) else values.layer(table)
    layer = Scale((source,), table.shape, *weights.largest(), centre)
    return Hidden(index, layer, weights.parameter or values.parameter)


def _combined(name: str, given: list[Value], shape: tuple[int, ...]) -> Hidden | None:
    """A bias, a skip connection, or the larger of two arrays. No bound depends on a term's sign."""
    pool = Added if name in ("add", "add_any", "sub") else _POOLS.get(name)
    if pool is None:
        return None
    if pool is Added and name != "sub":
        for own, other in (given, given[::-1]):
            zero = _is_constant(other) and not is_traced(other.offset) and not np.any(other.offset)  # type: ignore[union-attr]
            if zero and isinstance(own, Hidden):
                return own.at(_spread(own, shape))
    tables, index = _arranged(given, shape)
    sources = tuple(each.layer(table) for each, table in zip(given, tables, strict=True))
    parameter = next((each.parameter for each in given[::-1] if each.parameter), "")
    return Hidden(index, pool(sources, tables[0].shape), parameter)
