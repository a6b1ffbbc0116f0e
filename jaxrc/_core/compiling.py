"""`jax.jit` with a bound on the programs that it keeps."""

import functools
from collections.abc import Callable, Hashable
from typing import ParamSpec, TypeVar

import jax

from jaxrc._core.device import profile
from jaxrc._core.recording import Recording
from jaxrc._core.types import PyTree

P = ParamSpec("P")
T = TypeVar("T")

KEPT = 16
"""Programs kept for each function, among those that hold a user's code; four times as many others.

One holds megabytes and a hundred or more memory mappings, and a process crashes when it has some
65,000 of those.
"""


def compiled(function: Callable[P, T], donate: tuple[int, ...] = ()) -> Callable[P, T]:
    """`function` under `jit`. Positional arguments are pytrees, and keyword arguments are static.

    JAX frees a function's programs only with the function, so each signature gets one of its own,
    and those not used lately are dropped.
    """

    def program(signature: Hashable, **static: object) -> Callable[..., T]:
        def own(*arguments: PyTree) -> T:
            return function(*arguments, **static)  # type: ignore[arg-type]

        own.__name__ = function.__name__
        return jax.jit(own, donate_argnums=donate)

    recorded, others = (functools.lru_cache(size)(program) for size in (KEPT, 4 * KEPT))

    @functools.wraps(function)
    def call(*arguments: P.args, **static: P.kwargs) -> T:
        nodes: set[type] = set()
        leaves, tree = jax.tree.flatten(arguments, lambda node: bool(nodes.add(type(node))))  # type: ignore[func-returns-value]
        signature = (tree, tuple(getattr(leaf, "shape", ()) for leaf in leaves), profile())
        kept = recorded if Recording in nodes else others
        return kept(signature, **static)(*arguments)  # type: ignore[arg-type]

    return call
