"""Generates data, and the containers that a user may hold it in."""

import dataclasses

import jax.numpy as jnp
import numpy as np
import polars

# Few shapes, since each compiles anew. The larger are padded, and worked on in float32.
ROWS, COLUMNS = (5, 8, 14, 37, 40, 41), (2, 3)
DTYPES = (*[np.float64] * 3, *[np.float32] * 4, np.int64, np.int32, np.uint8, np.float16, bool)
UNITS = (1e-9, 1e-3, 1.0, 1.0, 1e3, 1e9, 1e18)


def _ties(rng, x):
    x[rng.integers(len(x), size=2)] = x[0]
    return np.round(2 * x) / 2


def _zero_rows(rng, x):
    return x * (rng.random((len(x), 1)) < 0.7)


def _offset(rng, x):
    return x + rng.choice([1e2, 1e4, -1e6, 1e8]) * rng.choice([np.ones(len(x)), x[:, 0]])[:, None]


def _units(rng, x):
    return x * rng.choice(UNITS, x.shape[1])


def _one_unit(rng, x):
    return x * rng.choice(UNITS)


QUIRKS = {"ties": _ties, "offset": _offset, "units": _units}
QUIRKS |= {"one unit": _one_unit, "zero rows": _zero_rows}
CONTAINERS = {
    "numpy": np.array,
    "strided": lambda x: np.asfortranarray(x[::-1])[::-1],
    "list": lambda x: x.tolist() if x.dtype.itemsize == 8 else list(x),
    "frame": lambda x: polars.DataFrame(x, orient="row"),
    "jax": lambda x: jnp.asarray(x) if x.dtype.itemsize < 8 else x,
}


@dataclasses.dataclass(frozen=True)
class Data:
    """`kept` is the mask, for the routes that take one."""

    text: str
    x: np.ndarray
    y: np.ndarray
    kept: np.ndarray
    container: str = "numpy"

    @property
    def held(self):
        return CONTAINERS[self.container](self.x)

    def narrowed(self):
        """As JAX would round it on the way into `jit`."""
        x = np.float32(self.x.clip(-1e38, 1e38)) if self.x.dtype.itemsize == 8 else self.x
        return dataclasses.replace(self, x=x, y=np.float32(self.y))


def generate(rng, shape, dtype, quirk, labels):
    """Data with that quirk and perhaps others; or without one, plain."""
    x, y = rng.standard_normal(shape), np.round(8 * rng.standard_normal(shape[0])) / 8
    quirks = [name for name in QUIRKS if name == quirk or (quirk and rng.random() < 0.15)]
    for name in quirks:
        x = QUIRKS[name](rng, x)
    if labels:
        y = np.where(y > 0, 1.0, 0.0 if "class" in labels else rng.choice([0.0, -1.0]))
    elif "offset" in quirks:
        y += rng.choice([0, 1e4])
    if dtype is bool:
        x = x > np.median(x)
    elif np.issubdtype(dtype, np.integer):  # within what the float64 reference can hold
        x = np.round(4 * x).clip(
            max(np.iinfo(dtype).min, -(2**53)), min(np.iinfo(dtype).max, 2**53)
        )
    else:
        x = x.clip(float(np.finfo(dtype).min), float(np.finfo(dtype).max))
    kept, container = rng.permutation(len(x)) >= rng.integers(1, 4), rng.choice(list(CONTAINERS))
    text = f"{shape} {np.dtype(dtype)} in {container}, {' and '.join(quirks) or 'plain'}"
    return Data(text, x.astype(dtype), y, kept, container)
