"""Refuses a loss that is no fixed function of one example."""

import re
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr

from jaxrc._core.apart import mixed, some_rows, stand_in
from jaxrc._core.errors import InputError
from jaxrc._core.tracing import is_traced
from jaxrc._core.types import Array, ArrayLike
from jaxrc._lipschitz.program import tracing_a_loss

# Two sizes, since an array inside the loss, such as its knots, may broadcast against one of them.
_BATCHES = (61, 67)


def check_pointwise(
    fn: Callable[..., ArrayLike], labelled: bool, labels: Array | None = None
) -> None:
    """Refuse fn(score), or fn(score, label), unless its value depends on these alone.

    It is tried on scores of several sizes, with some of `labels`, or else with 0 and 1.
    """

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
            if _same_program(single, batch, size) or _agree(single, batch, size, labels):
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


def _agree(single: Jaxpr, batch: Jaxpr, size: int, labels: Array | None) -> bool:
    noise = np.random.default_rng(0).standard_normal(size)
    given = np.resize([0, 1] if labels is None else some_rows(labels, size - 2), size)
    rest = [given.astype(like.dtype) for like in single.in_avals[1:]]
    for scores in (2 * noise, np.abs(noise) / 4, 1000 * noise):
        alone, together = (_values(each, scores, *rest) for each in (single, batch))
        # Any other number of values shows a function that is written for one score only.
        if len(together) in (1, size) and mixed(alone, together, 1e-5).any():
            return False
    return True


def _values(program: Jaxpr, *examples: np.ndarray) -> np.ndarray:
    """Computed one primitive at a time, so that a new loss compiles nothing new."""
    seed = np.ones((), np.uint32)
    known = [stand_in(each, seed) if is_traced(each) else each for each in program.consts]

    def run(*given: Array) -> Array:
        return jax.core.eval_jaxpr(program, known, *given)[0]

    on_all = run if program.in_avals[0].shape else jax.vmap(run)
    return np.asarray(on_all(*map(jnp.asarray, examples)), float).ravel()
