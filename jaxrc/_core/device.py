"""What the device decides: how much to hold at once. It never decides the signs."""

import functools
import math
from typing import Any

import jax
import numpy as np

from jaxrc._core.numerics import even_step, floor_pow2

_ALIGNMENT = 64


@functools.cache
def accelerator_bytes() -> int:
    """The memory of the default device, or 0 where that is the CPU."""
    device = jax.local_devices()[0]
    if device.platform == "cpu":
        return 0
    return int((device.memory_stats() or {}).get("bytes_limit", 4 * 2**30))


def tile_elements() -> int:
    """How many numbers one intermediate array should hold.

    On a CPU a few such arrays stay in the last-level cache. On an accelerator each takes about a
    hundredth of the memory, which is enough work to hide the cost of launching it.
    """
    return max(2**21, min(2**27, floor_pow2(accelerator_bytes() / 400)))


def rows_in_tile(x: Any) -> int:
    """How many rows of `x` to work on at once. Larger intermediates cost page faults on a CPU."""
    return even_step(x.shape[0], max(1, tile_elements() // math.prod(x.shape[1:])))


@functools.cache
def keep_scratch_memory() -> None:
    """Stop the allocator from handing XLA's scratch arrays back to the system after every product.

    glibc keeps freed blocks up to the size of the largest that it has seen freed, to a limit of
    32 MiB. Until it has seen a large one, page faults make the CPU back end up to 6 times slower.
    The array is never touched, so it takes no memory, and other allocators ignore it.
    """
    np.empty(31 * 2**20, np.uint8)


def host_buffer(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An uninitialised NumPy array so aligned that the CPU back end adopts it without a copy."""
    size = int(np.prod(shape)) * dtype.itemsize
    raw = np.empty(size + _ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % _ALIGNMENT
    return raw[start : start + size].view(dtype).reshape(shape)
