"""Whatever the caller passed as `x` and `y`, as arrays of numbers."""

__lazy_modules__ = ["jaxrc._data.sparse"]  # SciPy's sparse package is slow to import

import dataclasses
from typing import Annotated, Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrc._core.errors import InputError
from jaxrc._core.keys import Words
from jaxrc._core.tracing import arrays_for
from jaxrc._core.types import Array, ArrayLike, Scalar
from jaxrc._data.matrix import Source
from jaxrc._data.padding import padded
from jaxrc._data.resident import DeviceMatrix, load
from jaxrc._data.sparse import Sparse

type Data = ArrayLike | Source
"""What a caller may pass as `x`."""


@dataclasses.dataclass(frozen=True)
class Sample:
    """The data that a class is bound to, with what the caller will do with the result.

    Attributes:
        x: One row per example: a NumPy array, a JAX array that may be traced, or a `Source`.
        y: One label per example, or None.
        key: For classes that need random numbers beside the signs.
        traced: Whether the work is being recorded by a JAX transform, so that none of it can
            happen on the host.
        centre: Whether only the mean of sup(σ) and sup(−σ) is wanted. Adding a fixed vector to
            every function leaves that unchanged, so a class may drop one to keep its precision.
        kept: True for the rows that count, or None for all. The engine gives the others no sign,
            so only a class whose functions depend on the sample has to look.
        grid: For a class that `pads`, the rows that its solver works on, or None for no padding.
            Nothing else here is padded, and neither is the range of a class's scores.
    """

    x: Array | Source
    y: Array | None
    key: Words
    traced: bool
    centre: bool
    kept: Array | None = None
    grid: int | None = None

    @property
    def rows(self) -> int:
        """The number of examples."""
        return int(self.x.shape[0])

    @property
    def height(self) -> int:
        """The number of rows with the padding, which the signs and their factors have."""
        return self.grid or self.rows

    @property
    def live(self) -> np.ndarray | None:
        """Factors of 1 for the examples and 0 for the padding; None where there is never any."""
        return None if self.grid is None else (np.arange(self.grid) < self.rows).astype("f4")

    @property
    def columns(self) -> int:
        """The width of `x`, which has to be a table."""
        if len(self.x.shape) != 2:
            hint = "; use x[:, None] for a single column" if len(self.x.shape) == 1 else ""
            raise InputError(f"x must have shape (examples, columns), got {self.x.shape}{hint}")
        return int(self.x.shape[1])

    @property
    def array(self) -> Array:
        """`x`, which has to be an array."""
        if isinstance(self.x, Source):
            raise InputError(
                "this needs x as a dense array: a stream, a sparse table or sharded rows work only "
                "with Finite and Linear, and not with a mask, compose, sweep, subsample or margins"
            )
        return self.x

    @property
    def table(self) -> Annotated[Array, "rows columns"]:
        """`x`, which has to be an array with two axes."""
        _ = self.columns
        return self.array

    def padded(self, values: Array, repeat: bool = False) -> Array:
        """One entry for each example, then zeros or the first entries again, up to `height`."""
        return padded(values, (self.height,), repeat)

    def loaded(self) -> tuple[DeviceMatrix, Scalar]:
        """`load` of the table, with its first rows repeated up to `height`."""
        return load(self.table, shape=(self.height,), repeat=True)

    def scaled(self) -> tuple[Annotated[jax.Array, "rows columns"], Scalar]:
        """The table on the device, checked and of size about 1; and the unit of its entries."""
        matrix, unit = self.loaded()
        return matrix.dense(), unit


def as_array(name: str, data: Any) -> Any:
    """`data` as a non-empty array of real numbers, without a copy where it already is one."""
    if type(data).__module__.startswith("scipy.sparse"):
        data = Sparse(data)
    elif not isinstance(data, jax.Array | Source):
        data = _from_host(name, data)
    if data.dtype.kind not in "biuf" and not jnp.issubdtype(data.dtype, jnp.floating):
        raise InputError(f"{name} must hold real numbers, got {data.dtype}")
    if not data.shape:
        raise InputError(f"{name} must have one row per example, got a scalar")
    if 0 in data.shape:
        raise InputError(f"{name} is empty: its shape is {data.shape}")
    return data


def as_labels(name: str, labels: ArrayLike, rows: int) -> Array:
    """`data` as one finite number per example."""
    data = as_array(name, labels)
    if data.shape not in ((rows,), (rows, 1)):
        raise InputError(f"{name} must have shape ({rows},), one per row of x; got {data.shape}")
    return arrays_for(data).asarray(data).reshape(rows)


def column_names(data: object) -> tuple[str, ...] | None:
    """The column names of a data frame, or None."""
    names = getattr(data, "columns", None)
    return None if names is None else tuple(map(str, names))


def _from_host(name: str, data: Any) -> np.ndarray:
    if isinstance(data, list | tuple) and any(map(np.ma.isMaskedArray, data)):
        data = [np.ma.filled(np.ma.asarray(row, float), np.nan) for row in data]
    if isinstance(data, np.ma.MaskedArray):
        data = np.ma.filled(data.astype(float), np.nan)
    if hasattr(data, "detach"):  # a PyTorch tensor; NumPy has no bfloat16
        data = data.detach().cpu()
        data = data.float() if "bfloat16" in str(data.dtype) else data
    names = column_names(data)
    for column, dtype in zip(names, getattr(data, "dtypes", ()), strict=False) if names else ():
        # Frames turn dates into numbers without a word.
        if str(dtype).lower().startswith(("date", "time", "duration", "str", "categor", "period")):
            raise InputError(f"column {column!r} of {name} holds {dtype}, not numbers; drop it")
    try:
        array = data if isinstance(data, np.memmap) else np.asarray(data)
        if array.dtype == object and hasattr(data, "isna"):  # pandas' NA is no float
            return data.to_numpy(float, na_value=np.nan)
        return array.astype(float) if array.dtype == object else array
    except jax.errors.TracerArrayConversionError:
        return jnp.asarray(data)  # type: ignore[return-value]
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a rectangular table of numbers: {error}") from None
