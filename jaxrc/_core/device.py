"""What the device decides: how much to hold at once, and how long work takes.

Every tile size and cost model is here. None of them decides the signs or a certificate, so all can
be retuned freely.
"""

import contextlib
import contextvars
import dataclasses
import functools
import math
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np

from jaxrc._core.numerics import ceil_div, ceil_pow2, even_step, floor_pow2

_ALIGNMENT = 64


@dataclasses.dataclass(frozen=True)
class Profile:
    """A device. In the methods, a *batch* counts blocks of `size` draws and is a power of two.

    Attributes:
        memory: The accelerator's bytes, or 0 for a CPU.
        tile: The numbers that one intermediate array should hold. On a CPU a few such arrays stay
            in the last-level cache. On an accelerator each takes about a hundredth of the memory,
            which is enough work to hide the cost of launching it.
        dense_order: The order up to which a dense product costs less than a pass over memory.
        rate: Multiplications a second, in a large product.
        resident: The most bytes of a table to copy to the device whole.
    """

    memory: int = 0
    tile: int = 2**21
    dense_order: int = 16
    rate: float = 1e11
    resident: int = 2**28

    @classmethod
    def of(cls, memory: int) -> "Profile":
        """The profile of an accelerator with this many bytes, or of a CPU for 0."""
        tile = max(2**21, min(2**27, floor_pow2(memory / 400)))
        return cls(memory, tile, 64, 5e12, max(2**28, memory // 2)) if memory else cls()

    def step(self, total: int, each: float, least: int = 1, multiple: int = 1) -> int:
        """How many of `total` items, of `each` numbers, to work on at once."""
        return even_step(total, max(least, int(self.tile // each)), multiple)

    def rows(self, shape: tuple[int, ...]) -> int:
        """How many rows of an array to work on at once."""
        return self.step(shape[0], math.prod(shape[1:]))

    def columns(self, columns: int, size: int, lanes: int) -> int:
        """The columns in one tile of signed sums."""
        return self.step(columns, size * lanes * (4 if size == 1 else 1), 32, 16)

    @property
    def merged(self) -> int:
        """The slices of an array to add up before a polynomial of its entries is summed.

        A CPU then keeps the polynomial in registers. An accelerator would need another pass.
        """
        return 1 if self.memory else 8

    def slices(self, lanes: int, rows: int, columns: int) -> bool:
        """Whether a product is so large that three in bfloat16 beat one in float32."""
        return bool(self.memory) and min(lanes, 2 * rows) >= 1024 and columns >= 16

    def copies(self, entries: int) -> bool:
        """Whether to copy a table in the order that the signs read it, for many batches."""
        return entries * 4 <= self.memory / 16

    def spelled_batch(self, signs: int) -> int:
        """For a solver that spells out `signs` signs a block."""
        return floor_pow2(max(32, 2 * self.tile / signs))

    def table_batch(self, rows: int, columns: int, size: int, outputs: int) -> int:
        """For a table on the device."""
        if size == 1:  # enough draws to run a dense product at full rate
            return floor_pow2(self.tile / outputs / min(max(rows, columns, 64), 2048))
        # Each batch reads the table again. That matters when buckets are full; when they are
        # nearly empty, fewer blocks leave room in the cache for wider tiles.
        least = min(32, max(8, 2 * ceil_pow2(ceil_div(rows, size))))
        return floor_pow2(max(least, self.tile / 2 / size / min(max(columns, 32), 256)) / outputs)

    def stream_batch(self, columns: int, size: int, outputs: int, repeatable: bool) -> int:
        """For a pass over a stream, which holds all its signed sums: 2²⁶, or 2²⁹ if it is alone."""
        sums = size * outputs * max(columns, 256 // size)
        if not repeatable:
            return floor_pow2(2**28 / sums)
        return min(floor_pow2(2**26 / sums), max(32, 8192 // size**2))

    def sparse_batch(self, rows: int, size: int, outputs: int) -> int:
        """For a sparse table, which needs each block's first draw spelled out."""
        return floor_pow2(min(2**26 / rows, max(32, 128 / size)) / outputs)

    def gram_batch(self, rows: int, size: int) -> int:
        """For quadratic forms."""
        if size > 16:
            return max(32, floor_pow2(self.tile / max(rows, size) ** 2))
        return floor_pow2(min(4096, 16 * self.tile / rows) / size)

    def search_batch(self, held: int) -> int:
        """For searches that hold this many numbers a block."""
        return floor_pow2(self.tile / 2 / held)

    def checked_batch(self, held: int) -> int:
        """The fewest searches that keep the device busy, if each holds this many numbers."""
        return self.search_batch(held) if self.memory else 8

    @property
    def most_held(self) -> int:
        """The most numbers that a search may hold. XLA's scratch takes about as many again."""
        return max(2**28, self.memory // 16)

    def search_rows(self, rows: int, each: float, size: int, runs: int, one_pass: bool) -> int:
        """The rows in one piece of a gradient, for `runs` that keep `each` numbers for a row.

        A piece should outweigh the `size` numbers of the gradient that it is added to. If pieces
        cost a second pass, they only bound the memory.
        """
        share = 2 if one_pass else 16
        return self.step(rows, runs * each / share, least=math.ceil(2 * size / each))

    def walk_batch(self, rows: int) -> int:
        """For walks along sorted columns, which spell out every draw."""
        return floor_pow2(max(8, min(self.tile / 2**13, 32 * self.tile / rows)))

    def walk_tile(self, columns: int, rows: int, row_bytes: int) -> tuple[int, int]:
        """The columns and rows to gather at once, where one row's signs take so many bytes."""
        width = self.step(columns, 256 * row_bytes)
        return width, self.step(rows, 2 * width * row_bytes, 16)

    def walk_seconds(self, columns: int, rows: int) -> float:
        """What one draw of those walks takes."""
        return 30 * (columns + 8) * (rows + 8) / self.rate

    def table_seconds(self, rows: int, columns: int, size: int) -> float:
        """What one block of signed sums takes."""
        return (columns + 32) * (rows + 50 * size) / self.rate

    def gram_seconds(self, rows: int, size: int) -> float:
        """What one block of quadratic forms takes."""
        return (rows + 32) ** 2 * math.sqrt(size) / self.rate

    def search_seconds(self, gradients: int, multiplications: int) -> float:
        """What some gradients take, of scores that need this many multiplications."""
        return 10 * gradients * (multiplications + 2**12) / self.rate


_chosen: contextvars.ContextVar[Profile | None] = contextvars.ContextVar("profile", default=None)


def profile() -> Profile:
    """The profile in use: by default, that of the default device."""
    return _chosen.get() or _measured()


@contextlib.contextmanager
def using(chosen: Profile) -> Iterator[None]:
    """Size the work for another device, as processes must that have different ones."""
    token = _chosen.set(chosen)
    try:
        yield
    finally:
        _chosen.reset(token)


@functools.cache
def _measured() -> Profile:
    # glibc keeps freed blocks up to the size of the largest that it has seen freed, to a limit of
    # 32 MiB. Until it has seen a large one it hands XLA's scratch arrays back after every product,
    # which makes the CPU back end up to 6 times slower. This array is never touched.
    np.empty(31 * 2**20, np.uint8)
    device = jax.local_devices()[0]
    stats = device.memory_stats() or {}
    return Profile.of(0 if device.platform == "cpu" else int(stats.get("bytes_limit", 2**32)))


def shortened(values: jax.Array) -> jax.Array:
    """`values` with its first axis cut into a few equal slices, which are added, ahead of a sum."""
    few = math.gcd(len(values), profile().merged)
    total = functools.reduce(jnp.add, list(values.reshape(few, -1, *values.shape[1:])))
    # This changes nothing. Without it a CPU's sum takes over each step that made the values.
    return jnp.where(jnp.isnan(total), jnp.nan, total)


def host_buffer(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An uninitialised NumPy array so aligned that the CPU back end adopts it without a copy."""
    size = int(np.prod(shape)) * dtype.itemsize
    raw = np.empty(size + _ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % _ALIGNMENT
    return raw[start : start + size].view(dtype).reshape(shape)
