"""`jax.jit` with a bound on the programs that it keeps."""

import functools
from collections.abc import Callable, Hashable

import jax

from jaxrc._core.device import profile
from jaxrc._core.recording import Recording
from jaxrc._core.tracing import is_staging, is_traced
from jaxrc._core.types import PyTree

KEPT = 16
"""Programs kept for each function, among those that hold a user's code; four times as many others.

One holds megabytes and a hundred or more memory mappings, and a process crashes when it has some
65,000 of those.
"""


def compiled[**P, T](function: Callable[P, T], donate: tuple[int, ...] = ()) -> Callable[P, T]:
    """`function` under `jit`. Positional arguments are pytrees, and keyword arguments are static.

    JAX frees a function's programs only with the function, so each signature gets one of its own,
    and those not used lately are dropped.
    """

    def program(signature: Hashable, /, **static: object) -> tuple[Callable[..., T], ...]:
        def own(*arguments: PyTree) -> T:
            return function(*arguments, **static)  # type: ignore[arg-type]

        own.__name__ = function.__name__
        inner = jax.jit(own, donate_argnums=donate)
        return inner, jax.jit(own, donate_argnums=donate, compiler_options=quick_options())

    recorded, others = (functools.lru_cache(size)(program) for size in (KEPT, 4 * KEPT))

    @functools.wraps(function)
    def call(*arguments: P.args, **static: P.kwargs) -> T:
        nodes: list[object] = []
        leaves, tree = jax.tree.flatten(arguments, lambda node: bool(nodes.append(node)))  # type: ignore[func-returns-value]
        shapes = tuple(getattr(leaf, "shape", ()) for leaf in leaves)
        signature = (tree, shapes, profile(), *quick_options())
        kept = recorded if Recording in map(type, nodes) else others
        inner, outermost = kept(signature, **static)  # type: ignore[arg-type]
        # JAX refuses options on a part of a larger program.
        return (inner if is_staging() or is_traced(leaves) else outermost)(*arguments)

    return call


def quick_options() -> dict[str, int]:
    """Settings with which a CPU compiles in as little as half the time, and runs as fast."""
    untouched = profile().memory or jax.config.values["jax_disable_most_optimizations"]
    return {} if untouched else {"xla_backend_optimization_level": 1}
