"""`jax.jit` with a bound on the programs that it keeps."""

import functools
from collections.abc import Callable, Hashable
from typing import ParamSpec, TypeVar

import jax

from jaxrc._core.device import profile
from jaxrc._core.recording import Recording
from jaxrc._core.tracing import is_staging, is_traced
from jaxrc._core.types import PyTree

P = ParamSpec("P")
T = TypeVar("T")

KEPT = 16
"""Programs kept for each function, among those that hold a user's code; four times as many others.

One holds megabytes and a hundred or more memory mappings, and a process crashes when it has some
65,000 of those.
"""


def compiled(
    function: Callable[P, T], donate: tuple[int, ...] = (), brief: bool = False
) -> Callable[P, T]:
    """`function` under `jit`. Positional arguments are pytrees, and keyword arguments are static.

    JAX frees a function's programs only with the function, so each signature gets one of its own,
    and those not used lately are dropped. A `brief` one runs for so short a time that only its
    compiling counts.
    """

    def program(
        signature: Hashable, intricate: bool, /, **static: object
    ) -> tuple[Callable[..., T], ...]:
        def own(*arguments: PyTree) -> T:
            return function(*arguments, **static)  # type: ignore[arg-type]

        own.__name__ = function.__name__
        inner = jax.jit(own, donate_argnums=donate)
        return inner, jax.jit(own, donate_argnums=donate, compiler_options=quick_options(intricate))

    recorded, others = (functools.lru_cache(size)(program) for size in (KEPT, 4 * KEPT))

    @functools.wraps(function)
    def call(*arguments: P.args, **static: P.kwargs) -> T:
        nodes: list[object] = []
        leaves, tree = jax.tree.flatten(arguments, lambda node: bool(nodes.append(node)))  # type: ignore[func-returns-value]
        signature = (tree, tuple(getattr(leaf, "shape", ()) for leaf in leaves), profile())
        kept = recorded if Recording in map(type, nodes) else others
        intricate = not brief and any(getattr(node, "intricate", False) for node in nodes)
        inner, outermost = kept(signature, intricate, **static)  # type: ignore[arg-type]
        # JAX refuses options on a part of a larger program.
        return (inner if is_staging() or is_traced(leaves) else outermost)(*arguments)

    return call


def briefly(function: Callable[P, T]) -> Callable[P, T]:
    """`compiled` and `brief`, as a decorator."""
    return compiled(function, brief=True)


def quick_options(intricate: bool) -> dict[str, int | bool]:
    """Settings with which a CPU compiles in as little as a third of the time, and runs as fast.

    JAX 0.10 still has XLA's older emitters, which are the quickest. But their code for a scan, or
    for a function like tanh, is up to ten times as slow. An argument that leads to many of those
    says so by a true attribute `intricate`.
    """
    if profile().memory or jax.config.values["jax_disable_most_optimizations"]:
        return {}
    older = {"xla_cpu_use_fusion_emitters": intricate, "xla_cpu_parallel_codegen_split_count": 4}
    return {"xla_backend_optimization_level": 1} | (older if jax.__version_info__ < (0, 11) else {})
