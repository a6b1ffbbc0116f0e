"""Names for the kinds of value that pass between the layers.

A signature gives a shape as `Annotated[Array, "rows columns"]` where that helps a reader.
"""

from typing import Any

import jax
import numpy as np
import numpy.typing as npt

type Array = jax.Array | np.ndarray
"""On the host, on a device, or traced."""

type ArrayLike = npt.ArrayLike | jax.Array
"""What a caller may pass for an array: also nested lists, a data frame or a tensor."""

type Scalar = float | jax.Array
"""A Python float where the value is known, so that it keeps float64's range; else a tracer."""

type Index = int | jax.Array
"""A position that may be traced."""

type PyTree = Any
"""Nested containers with arrays for leaves. No checker can say more of them."""
