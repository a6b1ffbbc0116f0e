"""The one walk over a jaxpr. What stands for an array along the way is the caller's choice."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Var

from jaxrc._core.types import Array

V = TypeVar("V")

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


def walk(
    program: Jaxpr | ClosedJaxpr,
    inputs: Sequence[V],
    equation: Callable[[JaxprEqn, list[V]], Sequence[V]],
    constant: Callable[[Array], V],
) -> list[V]:
    """The outputs of `program`, with every call followed into its body.

    Args:
        inputs: One for each argument; for a bare jaxpr, first one for each of its constants.
        equation: Gives the results of any other equation from its operands.
        constant: Gives the stand-in for a number or an array that the program holds.
    """
    jaxpr = getattr(program, "jaxpr", program)
    given = [*map(constant, getattr(program, "consts", ())), *inputs]
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], given, strict=True))

    def read(var: Var | Literal) -> V:
        return constant(var.val) if isinstance(var, Literal) else values[var]

    for eqn in jaxpr.eqns:
        operands, body = list(map(read, eqn.invars)), CALLS.get(eqn.primitive.name)
        found = (
            walk(eqn.params[body], operands, equation, constant)
            if body
            else equation(eqn, operands)
        )
        values.update(zip(eqn.outvars, found, strict=True))
    return list(map(read, jaxpr.outvars))
