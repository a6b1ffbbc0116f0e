"""Random words that depend on a key and two indices, and on nothing else."""

import math
import numbers

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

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
    return _threefry(key, jnp.uint32(first), jnp.uint32(second))


@jax.jit
def _threefry(key: Words, a: jax.Array, b: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Threefry-2x32 with 20 rounds. JAX's own is a loop on a CPU, and ten kernels to compile."""
    keys = key[0], key[1], key[0] ^ key[1] ^ np.uint32(0x1BD1_1BDA)
    a, b = jnp.broadcast_arrays(a + keys[0], b + keys[1])
    for turn in range(1, 6):
        for bits in np.uint32((13, 15, 26, 6) if turn % 2 else (17, 29, 16, 24)):
            turned = lax.bitwise_or(lax.shift_left(b, bits), lax.shift_right_logical(b, 32 - bits))
            a = lax.add(a, b)
            b = lax.bitwise_xor(turned, a)
        a, b = a + keys[turn % 3], b + (keys[(turn + 1) % 3] + np.uint32(turn))
    # Otherwise each of a word's 32 signs might work the word out again.
    return lax.optimization_barrier(a), lax.optimization_barrier(b)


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
