"""Digests that tie a checkpoint, or a group of processes, to one job."""

import contextlib
import dataclasses
import functools
import hashlib
import inspect
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jaxrc._core.errors import InputError
from jaxrc._data.sharded import ShardedRows
from jaxrc._data.stream import Stream
from jaxrc._data.table import Source
from jaxrc._engine.job import Job

_DEPTH = 12  # a function's closure can lead anywhere, including back to itself


def fingerprint(cls: Any, job: Job, mask: Any) -> dict[str, str]:
    """One digest for each thing that the block means depend on."""
    sample, plan = job.bound.sample, job.sampler.plan
    mask = None if mask is None else np.asarray(mask, bool)
    return {
        "data": _digest(_rows(sample.x), _describe((sample.y, mask))),
        "class": _digest(_describe(cls)),
        "key": _digest(_describe(np.asarray(sample.key))),
        "signs or block size": f"{plan.scheme} {plan.size} {job.sampler.control}",
        "block_rows": str(plan.block_rows),
    }


def _digest(*streams: Iterator[Any]) -> str:
    digest = hashlib.sha256()
    for stream in streams:
        for piece in stream:
            digest.update(f"{piece}\n".encode() if isinstance(piece, str) else piece)
    return digest.hexdigest()


def _rows(x: Any) -> Iterator[Any]:
    """The same bytes for the same dense table, however it is stored or chunked."""
    x = x.x if isinstance(x, ShardedRows) else x
    yield f"{x.shape} {x.dtype}"
    if isinstance(x, Stream):
        if not x.repeatable:
            raise InputError(
                "a checkpoint or several processes need to read the stream twice: pass a function "
                "that returns a fresh iterator"
            )
        chunks: Any = x
    elif isinstance(x, Source):
        matrix = x.matrix.tocsr()  # type: ignore[attr-defined]
        chunks = (matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64), matrix.data)
    else:
        chunks = Stream.of_array(np.asarray(x).reshape(len(x), -1))
    for chunk in chunks:
        yield np.ascontiguousarray(chunk).view(np.uint8)


def _describe(value: Any, depth: int = 0) -> Iterator[Any]:
    """What `value` holds, without memory addresses. Functions go by their source and closure."""
    parts: Any = ()
    if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        value = jax.random.key_data(value)
    if value is None or isinstance(value, str | bool):
        yield repr(value)
    elif isinstance(value, int | float | np.number | np.ndarray | jax.Array):
        yield str(np.shape(value))
        yield np.asarray(value, np.float64).tobytes()
    elif isinstance(value, tuple | list | dict):
        yield str(len(value))
        parts = value.items() if isinstance(value, dict) else value
    elif isinstance(value, functools.partial):
        parts = (value.func, value.args, value.keywords)
    elif inspect.ismethod(value):
        parts = (value.__func__, value.__self__)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        yield type(value).__name__
        parts = (getattr(value, field.name, None) for field in dataclasses.fields(value))
    else:
        yield getattr(value, "__qualname__", type(value).__qualname__)
        # A library's own functions go by name alone, so that a checkpoint outlives an upgrade.
        package = str(getattr(value, "__module__", "")).partition(".")[0]
        if inspect.isfunction(value) and package not in ("jax", "jaxrc"):
            with contextlib.suppress(OSError, ValueError):
                parts = (value.__defaults__, inspect.getclosurevars(value)[:2])
                yield "" if package == "optax" else inspect.getsource(value)
    if depth < _DEPTH:
        for part in parts:
            yield from _describe(part, depth + 1)
