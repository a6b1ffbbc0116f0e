"""The one walk over a jaxpr. What stands for an array along the way is the caller's choice."""

from collections.abc import Callable, Container, Iterator, Sequence
from typing import cast

import jax
from jax.core import ShapedArray
from jax.extend.core import Jaxpr, JaxprEqn, Literal, Var, jaxprs_in_params

from jaxrc._core.formulas import plain
from jaxrc._core.types import Array, PyTree

OWN_SLOPES = ("custom_jvp_call", "custom_vjp_call", "call_hi_primitive")
"""Calls that may define their own derivative."""

_CALLS = ("jit", "closed_call", "eval_jaxpr", "remat2", "checkpoint", *OWN_SLOPES)


def body_of(eqn: JaxprEqn) -> Jaxpr | None:
    """What an equation computes, if it is only a call."""
    if eqn.primitive.name not in _CALLS:
        return None
    if eqn.primitive.name != "call_hi_primitive":
        return plain(next(jaxprs_in_params(eqn.params)))
    call = jax.jit(lambda *operands: evaluate(eqn, operands))
    return call.trace(*map(shape_of, eqn.invars)).lojax.jaxpr


def walk[V](
    program: Jaxpr,
    inputs: Sequence[V],
    equation: Callable[[JaxprEqn, list[V]], Sequence[V]],
    constant: Callable[[Array], V],
    whole: Container[str] = (),
) -> list[V]:
    """The outputs of `program`, with every call followed into its body.

    Args:
        inputs: One for each argument.
        equation: Gives the results of any other equation from its operands.
        constant: Gives the stand-in for a number or an array that the program holds.
        whole: Calls to give to `equation` as they are.
    """
    given = [*map(constant, program.consts), *inputs]
    values = dict(zip(program.all_invars, given, strict=True))

    def read(var: Var | Literal) -> V:
        return constant(var.val) if isinstance(var, Literal) else values[var]

    for eqn in program.eqns:
        operands = list(map(read, eqn.invars))
        if eqn.primitive.name not in whole and (body := body_of(eqn)):
            found: Sequence[V] = walk(body, operands, equation, constant, whole)
        else:
            found = equation(eqn, operands)
        values.update(zip(eqn.outvars, found, strict=True))
    return list(map(read, program.outvars))


def shape_of(var: Var | Literal) -> ShapedArray:
    """The shape and dtype of the array that `var` stands for."""
    return cast(ShapedArray, var.aval)


def evaluate(eqn: JaxprEqn, operands: Sequence[Array]) -> list[jax.Array]:
    """The results of one equation."""
    with eqn.ctx.manager:
        found = eqn.primitive.bind(*operands, **eqn.primitive.get_bind_params(eqn.params))
    return list(found) if eqn.primitive.multiple_results else [found]


def inlined(function: Callable[..., PyTree], *arguments: Array) -> Jaxpr:
    """The jaxpr of `function` with calls opened, except those that define their own derivative."""
    program = jax.make_jaxpr(function)(*arguments)
    opened = jax.make_jaxpr(lambda *given: walk(program, given, evaluate, lambda a: a, OWN_SLOPES))
    return opened(*arguments)


def equations(jaxpr: Jaxpr) -> Iterator[JaxprEqn]:
    """Every equation in order, each followed by those that it holds."""
    for eqn in jaxpr.eqns:
        yield eqn
        yield from _held(eqn)


def _held(eqn: JaxprEqn) -> Iterator[JaxprEqn]:
    for inner in [body] if (body := body_of(eqn)) else jaxprs_in_params(eqn.params):
        yield from equations(inner)


def primitives(eqn: JaxprEqn) -> Iterator[str]:
    """The names of the equation's primitive and of all that it holds, less mere calls."""
    names = (each.primitive.name for each in (eqn, *_held(eqn)))
    return (name for name in names if name not in _CALLS)


def rewritten(program: PyTree, rule: Callable[[JaxprEqn], Callable[..., Array] | None]) -> PyTree:
    """`program` with each equation, at any depth, replaced by any function that `rule` gives."""

    def change(eqn: JaxprEqn) -> JaxprEqn:
        if (function := rule(eqn)) is None:
            return eqn.replace(params={name: rewritten(v, rule) for name, v in eqn.params.items()})
        like = map(shape_of, eqn.invars)
        (call,) = jax.make_jaxpr(jax.jit(function))(*like).eqns
        return call.replace(invars=eqn.invars, outvars=eqn.outvars)

    if isinstance(program, Jaxpr):
        return program.replace(eqns=list(map(change, program.eqns)))
    return tuple(rewritten(each, rule) for each in program) if type(program) is tuple else program
