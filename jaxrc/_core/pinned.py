"""A user's function as a compilation key that notices when the function changes."""

import dataclasses
import hashlib
import re
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxrc._core.pytree import is_traced


@dataclasses.dataclass(frozen=True)
class Pinned:
    """`function`, equal to another only while both compute the same thing.

    `jit` knows a function by its identity. One that reads a global or an attribute would keep the
    value it first saw, though the caller never asked for anything to be compiled.
    """

    function: Callable[..., Any]
    stamp: Any

    def __call__(self, *arguments: Any) -> Any:
        return self.function(*arguments)


def stamp(call: Callable[..., Any], *arguments: Any) -> Any:
    """A key for the program that `call` gives on such arguments, with every constant in it."""
    # A fresh function, since JAX would remember the trace of one that it has seen.
    traced, shapes = jax.make_jaxpr(lambda *given: call(*given), return_shape=True)(*arguments)
    if is_traced(traced.consts):
        return object()
    digest = hashlib.sha256(re.sub(r" at 0x\w+", "", str(traced.jaxpr)).encode())
    for constant in traced.consts:
        if jax.dtypes.issubdtype(constant.dtype, jax.dtypes.prng_key):
            constant = jax.random.key_data(constant)
        digest.update(np.asarray(constant).tobytes())
    return digest.digest(), jax.tree.structure(shapes)
