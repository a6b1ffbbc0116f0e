"""Refuses a loss that is no fixed function of one example.

jaxrc gives a loss one score at a time, which would silently turn `s - s.mean()` into 0. So the loss
is also tried on a batch, and the two must agree.
"""

import re
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr

from jaxrc._core.errors import InputError
from jaxrc._core.tracing import is_traced
from jaxrc._core.types import Array, ArrayLike
from jaxrc._lipschitz.program import tracing_a_loss

# Two sizes, since an array inside the loss, such as its knots, may broadcast against one of them.
_BATCHES = (61, 67)


def check_pointwise(fn: Callable[..., ArrayLike], labelled: bool) -> None:
    """Refuse fn(score), or fn(score, label), unless its value depends on these alone."""

    def trace(shape: tuple[int, ...], dtypes: tuple[type, ...]) -> Jaxpr:
        # A fresh function, since JAX would remember the trace of one that it has seen.
        flat = jax.make_jaxpr(lambda *given: jnp.asarray(fn(*given)))
        return flat(*(np.zeros(shape, dtype) for dtype in dtypes))

    with jax.core.eval_context(), np.errstate(all="ignore"):
        errors: list[Exception] = []
        for dtypes in [(float, label) for label in (float, int, bool)] if labelled else [(float,)]:
            try:
                with tracing_a_loss():
                    single = trace((), dtypes)
                break
            except (TypeError, ValueError, IndexError, AssertionError, ZeroDivisionError) as error:
                errors.append(error)
        else:
            if isinstance(errors[0], InputError):
                raise errors[0]
            raise InputError(
                f"the loss fails on the score of one example ({errors[0]!r:.200}). It cannot see "
                "other examples, and for a vector of class scores it must start with "
                "losses.softmax_cross_entropy() or losses.multiclass_margin()"
            ) from errors[0]
        if (value := single.out_avals[0]).size != 1 or value.dtype.kind == "c":
            raise InputError(f"a loss must map one score to one real number, not to {value}")
        for size in _BATCHES:
            try:
                batch = trace((size,), dtypes)
            except Exception:  # it is written for one score only, so compare it with itself
                batch = trace((), dtypes)
            if _same_program(single, batch, size) or _agree(single, batch, size, dtypes):
                return
    raise InputError(
        "the loss of one example depends on other examples, on its position or on random state, "
        "so it has no Rademacher complexity. Write it for one score and one label: compute any "
        "mean or scale beforehand, and leave out noise. If it only reduces an array that it built "
        "from its one score, give that reduction an axis, or wrap the loss in jnp.vectorize"
    )


def _same_program(single: Jaxpr, batch: Jaxpr, size: int) -> bool:
    """Whether only the shapes differ, which settles it with nothing compiled."""
    one, many = (re.sub(rf"\s|(?<=\[){size}(?=\])", "", str(each)) for each in (single, batch))
    return one == many and not single.consts


def _agree(single: Jaxpr, batch: Jaxpr, size: int, dtypes: tuple[type, ...]) -> bool:
    random = np.random.default_rng(0)
    examples = [2 * random.standard_normal(size), np.arange(size) % 2][: len(dtypes)]
    examples = [column.astype(dtype) for column, dtype in zip(examples, dtypes, strict=True)]
    alone, together = _values(single, examples), _values(batch, examples)
    slack = 1e-6 * np.abs(alone[np.isfinite(alone)]).sum()

    def close(a: np.ndarray, b: np.ndarray, atol: float = slack) -> bool:
        return np.allclose(a, b, rtol=1e-5, atol=atol, equal_nan=True)

    if len(together) == size:
        return close(alone, together, slack / size)
    if len(together) > 1:
        return True
    # It ends in a reduction. That ignores the order, and changes only if some example's loss does.
    moved = [examples[0] / 2 + 0.25, *examples[1:]]
    return close(together, _values(batch, [column[::-1] for column in examples])) and (
        close(together, _values(batch, moved)) or not close(alone, _values(single, moved), 0.0)
    )


def _values(program: Jaxpr, examples: list[np.ndarray]) -> np.ndarray:
    """Computed one primitive at a time, so that a new loss compiles nothing new."""

    def run(*given: Array) -> Array:
        return jax.core.eval_jaxpr(program, list(map(_known, program.consts)), *given)[0]

    on_all = run if program.in_avals[0].shape else jax.vmap(run)
    return np.asarray(on_all(*map(jnp.asarray, examples)), float).ravel()


def _known(value: Array) -> Array:
    """Any ordinary value can stand in for a traced one."""
    if not is_traced(value):
        return value
    if jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        return jnp.broadcast_to(jax.random.key(0, impl=jax.random.key_impl(value)), value.shape)
    return jnp.full(value.shape, 1 if value.dtype.kind in "biu" else 0.7, value.dtype)
