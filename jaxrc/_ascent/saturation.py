"""Where a model saturates, as its jaxpr shows.

Many models end in a *link*: a bounded function of one inner score, such as a tanh, a sign or a ramp
loss. Others squash their hidden units. Both lose their gradient when the weights are large. What is
found here only guides the search, so a wrong guess costs time and claims nothing.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
from jax.extend.core import Jaxpr, JaxprEqn, Var

from jaxrc._ascent.model import Model, Point
from jaxrc._core.jaxprs import OWN_SLOPES, evaluate, inlined, primitives, shape_of
from jaxrc._core.types import Index

_SQUASHES = {"tanh", "logistic", "erf", "erfc", "atan", "atanpi", "atan2", "atan2pi"}
_CAPS = {"clamp", "min", "sign", "floor", "ceil", "round"}
_FOLDS = {"abs", "square"}
_MOVES = {"reshape", "squeeze", "broadcast_in_dim", "transpose"}
_PLAIN = {
    *("add", "add_any", "sub", "mul", "div", "neg", "max", "pow", "integer_pow", "sqrt", "rsqrt"),
    *("exp", "exp2", "expm1", "log", "log2", "log1p", "fma", "select_n", "is_finite"),
    *("lt", "le", "gt", "ge", "eq", "ne", "and", "or", "not"),
    *("convert_element_type", "copy", "stop_gradient"),
}
_ENTRYWISE = _SQUASHES | _CAPS | _FOLDS | _MOVES | _PLAIN


class Parts(NamedTuple):
    """A model's scores at a point, taken apart: they are `link(inner)`, entry by entry.

    Attributes:
        inner: Shaped like the scores; the scores themselves where they have no link.
        hidden: The inputs of the squashing units and softmaxes that come before it.
        linked: Whether there is a link that may be bounded.
    """

    inner: jax.Array
    link: Callable[[jax.Array], jax.Array]
    hidden: list[jax.Array]
    linked: bool


def take_apart(model: Model, point: Point, variant: Index) -> Parts:
    """Evaluate `model` up to its link."""
    given = [*point, jnp.asarray(variant, jnp.int32)]
    jaxpr = inlined(lambda *given: [model.scores(given[:-1], given[-1])], *given)
    moving = _downstream(jaxpr, set(jaxpr.invars))
    cut, tail = _find_link(jaxpr, moving)
    behind = _downstream(jaxpr, {var for eqn in tail for var in eqn.outvars})
    body = [eqn for eqn in jaxpr.eqns if behind.isdisjoint(eqn.outvars)]
    fixed = [
        var for eqn in tail for var in eqn.invars if isinstance(var, Var) and var not in moving
    ]
    hidden = [*_squashed(body, moving), *_logits(body, moving)]
    front = jaxpr.replace(eqns=body, outvars=[cut, *hidden, *fixed])
    inner, *values = jax.core.eval_jaxpr(front, jaxpr.consts, *given)
    known = dict(zip(fixed, values[len(hidden) :], strict=True))

    def follow(value: jax.Array, apply: bool) -> jax.Array:
        """Take `value` through the link, or only through its changes of shape."""
        found = known | {cut: value}
        for eqn in tail:
            if apply or eqn.primitive.name in _MOVES:
                operands = [found[v] if isinstance(v, Var) else v.val for v in eqn.invars]
                value = evaluate(eqn, operands)[0]
            else:
                value = found[_operands(eqn, moving)[0]]
            found[eqn.outvars[0]] = value
        return value

    dtype = point[0].dtype
    arranged, restore = jax.vjp(lambda value: follow(value, False), inner.astype(dtype))

    def link(value: jax.Array) -> jax.Array:
        return follow(restore(value)[0].astype(inner.dtype), True)

    return Parts(arranged, link, values[: len(hidden)], bool(tail))


def _downstream(jaxpr: Jaxpr, found: set[Var]) -> set[Var]:
    """`found`, with every array that depends on one of them."""
    for eqn in jaxpr.eqns:
        if _operands(eqn, found):
            found.update(eqn.outvars)
    return found


def _find_link(jaxpr: Jaxpr, moving: set[Var]) -> tuple[Var, list[JaxprEqn]]:
    """The inner score, and the equations that lead on from it.

    The link starts as early as it can while it looks monotone, since the earlier the score the less
    it has saturated.
    """
    tail: list[JaxprEqn] = []
    found = cast(Var, jaxpr.outvars[0]), tail
    for start, stretch in _stretches(jaxpr, moving):
        if found[1] and _folds(stretch, moving):
            break
        tail = stretch + tail
        if _saturates(tail, moving) and jnp.issubdtype(shape_of(start).dtype, jnp.floating):
            found = start, tail
    return found


def _stretches(jaxpr: Jaxpr, moving: set[Var]) -> Iterator[tuple[Var, list[JaxprEqn]]]:
    """Backward from the scores: each one array that they depend on entry by entry, and how."""
    needed = {var for var in jaxpr.outvars if isinstance(var, Var)} & moving
    stretch: list[JaxprEqn] = []
    for eqn in reversed(jaxpr.eqns):
        if needed.isdisjoint(eqn.outvars):
            continue
        operands, result = _operands(eqn, moving), eqn.outvars[0]
        alike = all(shape_of(var).size == shape_of(result).size for var in operands)
        if not (
            alike and needed.isdisjoint(eqn.outvars[1:]) and set(primitives(eqn)) <= _ENTRYWISE
        ):
            return
        needed, stretch = (needed - {result}) | set(operands), [eqn, *stretch]
        if len(needed) == 1:
            yield next(iter(needed)), stretch
            stretch = []


def _saturates(tail: list[JaxprEqn], moving: set[Var]) -> bool:
    names = [name for eqn in tail for name in primitives(eqn)]
    if not (_SQUASHES | _CAPS).isdisjoint(names) or names.count("max") > 1:
        return True
    for eqn in tail:
        name, operands = eqn.primitive.name, _operands(eqn, moving)
        # A comparison that becomes a number or picks a constant; or a quotient, like 1/(1 + e⁻ˢ).
        decides = bool(operands) and shape_of(operands[0]).dtype == bool
        if decides and name == "convert_element_type":
            return True
        if decides and name == "select_n" and len(operands) < len(eqn.invars):
            return True
        if name == "div" and any(var is eqn.invars[1] for var in operands):
            return True
    return False


def _folds(stretch: list[JaxprEqn], moving: set[Var]) -> bool:
    names = {name for eqn in stretch for name in primitives(eqn)}
    squares = (
        eqn.params.get("y", 1) % 2 == 0 or (_is_product(eqn, moving) and len(stretch) == 1)
        for eqn in stretch
    )
    # Softplus and its kin take an absolute value only to avoid overflow.
    return "log1p" not in names and (not _FOLDS.isdisjoint(names) or any(squares))


def _squashed(body: list[JaxprEqn], moving: set[Var]) -> Iterator[Var]:
    """The inputs of squashing units, less those that gate their own input, as in GELU and SiLU."""
    source: dict[Var, Var] = {}  # the array that each one is an entrywise function of
    through: dict[Var, set[Var]] = {}  # the inputs of the squashing units in that function
    found: dict[Var, None] = {}
    for eqn in body:
        operands = _operands(eqn, moving)
        sources = {source.get(var, var) for var in operands}
        if len(sources) != 1 or not set(primitives(eqn)) <= _ENTRYWISE:
            continue
        result = eqn.outvars[0]
        source[result] = sources.pop()
        through[result] = set().union(*(through.get(var, ()) for var in operands))
        if not _SQUASHES.isdisjoint(primitives(eqn)):
            found[operands[0]] = None
            through[result].add(operands[0])
        elif _is_product(eqn, moving):
            found = {var: None for var in found if var not in through[result]}
    yield from found


def _logits(body: list[JaxprEqn], moving: set[Var]) -> Iterator[Var]:
    """The inputs of each softmax: an exponential that is both summed and divided."""
    uses = {(eqn.primitive.name, *_operands(eqn, moving)[:1]) for eqn in body}
    for eqn in body:
        name, steps = eqn.primitive.name, ("reduce_sum", "div")
        spelled = name == "exp" and all((step, eqn.outvars[0]) in uses for step in steps)
        if spelled or (name in OWN_SLOPES and {"exp", *steps} <= set(primitives(eqn))):
            yield from _operands(eqn, moving)[:1]


def _is_product(eqn: JaxprEqn, moving: set[Var]) -> bool:
    return eqn.primitive.name == "mul" and len(_operands(eqn, moving)) == 2


def _operands(eqn: JaxprEqn, moving: set[Var]) -> list[Var]:
    """Those that depend on the point."""
    return [var for var in eqn.invars if isinstance(var, Var) and var in moving]
