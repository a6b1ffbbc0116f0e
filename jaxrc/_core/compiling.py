"""`jax.jit` with a bound on the programs that it keeps."""

import functools
from collections.abc import Callable, Hashable
from typing import ParamSpec, TypeVar

import jax

from jaxrc._core.device import profile
from jaxrc._core.types import PyTree

P = ParamSpec("P")
T = TypeVar("T")

KEPT = 48
"""Programs for each function. One holds megabytes and up to a hundred memory mappings, and a
process crashes when it has some 65,000 of those."""


def compiled(function: Callable[P, T], donate: tuple[int, ...] = ()) -> Callable[P, T]:
    """`function` under `jit`. Positional arguments are pytrees, and keyword arguments are static.

    JAX frees a function's programs only with the function, so each signature gets one of its own,
    and those not used lately are dropped.
    """

    @functools.lru_cache(KEPT)
    def program(signature: Hashable, **static: object) -> Callable[..., T]:
        def own(*arguments: PyTree) -> T:
            return function(*arguments, **static)  # type: ignore[arg-type]

        own.__name__ = function.__name__
        return jax.jit(own, donate_argnums=donate)

    @functools.wraps(function)
    def call(*arguments: P.args, **static: P.kwargs) -> T:
        leaves, tree = jax.tree.flatten(arguments)
        shapes = tuple(getattr(leaf, "shape", ()) for leaf in leaves)
        return program((tree, shapes, profile()), **static)(*arguments)  # type: ignore[arg-type]

    return call
