"""A user's `apply(params, x)`: its inputs, its recording, and the checks that it has to pass."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Annotated

import jax
import jax.numpy as jnp
import numpy as np

from jaxrc._ascent import as_products
from jaxrc._core.compiling import KEPT
from jaxrc._core.device import profile
from jaxrc._core.errors import InputError
from jaxrc._core.jaxprs import rewritten
from jaxrc._core.recording import Code, Recording, record
from jaxrc._core.types import PyTree, Scalar
from jaxrc._data.padding import on_device
from jaxrc._data.sample import Sample
from jaxrc._data.scaling import check_finite, working_dtype

_TAME = 2.0**20  # magnitudes within this factor of 1 leave float32 room for a model's products


def recorded(function: Callable[..., jax.Array], *arguments: PyTree, **options: bool) -> Recording:
    """`record`, which refuses a model that JAX cannot trace."""
    try:
        return record(function, *arguments, **options)
    except TypeError as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"JAX cannot run apply on one example, or a few: {cause}") from error


def checked_scores(scores: jax.Array, rows: int) -> Annotated[jax.Array, "rows outputs"]:
    """What `apply` gave for this many examples, which has to be floats of a fitting shape."""
    shape = getattr(scores, "shape", None)
    # A model that squeezes its result drops the axis of a single example.
    if shape is None or (rows > 1 and shape[:1] != (rows,)) or len(shape) > 2 or 0 in shape:
        got = type(scores).__name__ if shape is None else f"shape {shape}"
        raise InputError(f"apply must give scores of shape ({rows},) or ({rows}, outputs): {got}")
    if not jnp.issubdtype(scores.dtype, jnp.floating):
        raise InputError(f"apply gave {scores.dtype} scores, which have no gradient")
    return scores.reshape(rows, -1)


def faster(recording: Recording) -> Recording:
    """The same function, in the form that the device runs fastest."""
    if profile().memory:  # an accelerator's own convolutions are fast
        return recording
    return dataclasses.replace(recording, code=_with_products(recording.code))


@functools.lru_cache(KEPT)
def _with_products(code: Code) -> Code:
    return dataclasses.replace(code, jaxpr=rewritten(code.jaxpr, as_products))


def model_inputs(sample: Sample, frames: PyTree) -> tuple[jax.Array, Scalar, np.dtype]:
    """The model's `x`, padded; 1, or NaN for bad traced values; and the dtype to work in."""
    x, dtype = sample.array, working_dtype(sample.x.dtype)
    valid = check_finite(x)
    if dtype == np.float64 and not sample.traced and _fits_float32(np.asarray(x), frames):
        dtype = np.dtype(np.float32)
    # Integers stay as they are, since they may be indices.
    x = on_device(x, dtype if jnp.issubdtype(x.dtype, jnp.floating) else None, sample.height)
    return x, valid, dtype


def _fits_float32(x: np.ndarray, frames: PyTree) -> bool:
    """Whether sizes are near 1, and no column's or set's variation hides in trailing digits."""
    if any(np.abs(f[0]).max() > 256 * np.max(f[1]) > 0 for f in frames if isinstance(f, tuple)):
        return False
    ranked = np.sort(x.reshape(len(x), -1).astype(float, copy=False), 0)
    reach, gaps = np.maximum(-ranked[0], ranked[-1]), np.diff(ranked, axis=0)
    sizes = np.abs(np.concatenate([np.ravel(part) for part in jax.tree.leaves((reach, frames))]))
    tame = (sizes == 0) | ((sizes > 1 / _TAME) & (sizes < _TAME))
    # Far rows must not pass for variation, so most gaps between distinct values have to be wide.
    distinct = (gaps > 0).sum(0)
    wide = (gaps * distinct > np.abs(ranked[1:]) / 128).sum(0)
    return len(x) > 30 and bool(tame.all() and (2 * wide >= distinct).all())
