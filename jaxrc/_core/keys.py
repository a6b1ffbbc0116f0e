"""Random words that depend on a key and two indices, and on nothing else."""

import math
import numbers

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.random import threefry2x32_p

from jaxrc._core.errors import InputError
from jaxrc._core.types import Array, Index

type Key = int | jax.Array
type Words = jax.Array | np.ndarray
"""A key as two uint32 words."""

# First counter words. `jax.random` counts up from 0, so it never shares a word with these streams,
# even when the caller drew the data with the very same key.
NORMALS = 0x4000_0000
SIGNS = 0x8000_0000
BUCKETS = 0xC000_0000
_SUBKEYS = 0xE000_0000


def key_words(key: Key) -> Words:
    """Accept a seed, a typed JAX key or a raw one. Seed `s` means `jax.random.key(s)`."""
    if isinstance(key, numbers.Integral) and not isinstance(key, bool):
        if not 0 <= int(key) < 2**64:
            raise InputError(f"a seed must lie between 0 and 2**64 - 1, got {key}")
        return np.array(divmod(int(key), 2**32), np.uint32)
    if isinstance(key, jax.Array | np.ndarray):
        if key.shape == (2,) and key.dtype == np.uint32:
            return key
        if key.shape == () and jnp.issubdtype(key.dtype, jax.dtypes.prng_key):
            data = jax.random.key_data(key)
            return data if data.shape == (2,) else jnp.stack(random_words(data, *data[-2:]))
        if key.shape == () and jnp.issubdtype(key.dtype, jnp.integer):
            return jax.random.key_data(jax.random.key(key, impl="threefry2x32"))
    raise InputError(f"key must be an integer seed or one JAX key, got {key!r}")


def random_words(
    key: Words, first: Index | Array, second: Index | Array
) -> tuple[jax.Array, jax.Array]:
    """Two Threefry words for each pair of counters; `first` and `second` broadcast."""
    first, second = jnp.broadcast_arrays(jnp.uint32(first), jnp.uint32(second))
    # The primitive needs both counters at full shape, including any axes that `vmap` adds.
    zero = (first ^ second ^ key[0] ^ key[1]) & 0
    return tuple(threefry2x32_p.bind(key[0], key[1], first | zero, second | zero))


def probes(*shape: int) -> np.ndarray:
    """Numbers spread over (−1, 1), never 0. Checkpoints rely on their being the same for ever."""
    steps = np.arange(1, math.prod(shape) + 1, dtype=np.uint64)
    for odd in (0x9E37_79B9_7F4A_7C15, 0xD6E8_FEB8_6659_FD93):
        steps *= np.uint64(odd)
        steps ^= steps >> np.uint64(32)
    return (((steps >> np.uint64(41)) + 0.5) / 2**22 - 1).astype(np.float32).reshape(shape)


def subkey(key: Words, purpose: int, index: Index = 0) -> jax.Array:
    """A typed JAX key, independent of the signs and of every other `(purpose, index)`."""
    words = jnp.stack(random_words(key, _SUBKEYS + purpose, index), axis=-1)
    return jax.random.wrap_key_data(words, impl="threefry2x32")
