"""The one walk over a jaxpr. What stands for an array along the way is the caller's choice."""

from collections.abc import Callable, Container, Iterator, Sequence
from typing import cast

import jax
from jax.core import ShapedArray
from jax.extend.core import Jaxpr, JaxprEqn, Literal, Var, jaxprs_in_params

from jaxrc._core.types import Array, PyTree

CALLS = {
    "jit": "jaxpr",
    "closed_call": "call_jaxpr",
    "eval_jaxpr": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
    "remat2": "jaxpr",
    "checkpoint": "jaxpr",
}
"""Primitives that only call a jaxpr, and the parameter that holds it."""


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
        operands, body = list(map(read, eqn.invars)), CALLS.get(eqn.primitive.name)
        found = (
            walk(eqn.params[body], operands, equation, constant, whole)
            if body and eqn.primitive.name not in whole
            else equation(eqn, operands)
        )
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
    program, whole = jax.make_jaxpr(function)(*arguments), ("custom_jvp_call", "custom_vjp_call")
    return jax.make_jaxpr(lambda *given: walk(program, given, evaluate, lambda a: a, whole))(
        *arguments
    )


def equations(jaxpr: Jaxpr) -> Iterator[JaxprEqn]:
    """Every equation in order, each followed by those that it holds."""
    for eqn in jaxpr.eqns:
        yield eqn
        for inner in jaxprs_in_params(eqn.params):
            yield from equations(inner)


def primitives(eqn: JaxprEqn) -> Iterator[str]:
    """The names of the equation's primitive and of all that it holds, less mere calls."""
    inner = (each for jaxpr in jaxprs_in_params(eqn.params) for each in equations(jaxpr))
    return (each.primitive.name for each in (eqn, *inner) if each.primitive.name not in CALLS)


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
