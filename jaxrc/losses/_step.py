"""The steps that a loss is a chain of, and what they ask of labels."""

import pkgutil
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np

from jaxrc._core.errors import InputError
from jaxrc._core.pytree import pytree, static
from jaxrc._core.tracing import is_traced
from jaxrc._core.types import Array, ArrayLike, Scalar

# "sign" is a binary label and "class" an index into a vector of scores.
type LabelUse = Literal["unused", "optional", "required", "sign", "class"]


@pytree
class Step:
    """fn(score, *parameters), or fn(score, label, *parameters).

    Attributes:
        closed_form: (lo, hi, label, *parameters) -> (constants, lo, hi), for traced parameters,
            which no table can be proved for. For a vector of scores: (lo, hi, classes) -> the same.
        declared: A Lipschitz constant that the user claims.
    """

    fn: Callable[..., Array] = static()
    parameters: tuple[Scalar, ...] = ()
    label: LabelUse = static(default="unused")
    closed_form: Callable[..., tuple[Array, Array, Array]] | None = static(default=None)
    declared: float | None = static(default=None)

    def __call__(self, score: Array, label: Array | None) -> Array:
        if self.label == "unused" or label is None:
            return self.fn(score, *self.parameters)
        return self.fn(score, label, *self.parameters)

    @property
    def is_users(self) -> bool:
        """Whether its function is not from the catalogue."""
        module = getattr(self.fn, "__module__", None) or ""
        return not (self.parameters or module.startswith("jaxrc."))

    def __getstate__(self) -> dict[str, object]:
        """JAX's own functions go by name: some cannot be pickled, and a copy would recompile."""
        module, name = (getattr(self.fn, part, None) or "" for part in ("__module__", "__name__"))
        named = module.startswith("jax.") and getattr(sys.modules[module], name, None) is self.fn
        return vars(self) | ({"fn": f"{module}:{name}"} if named else {})

    def __setstate__(self, state: dict[str, object]) -> None:
        fn = state["fn"]
        vars(self).update(state, fn=pkgutil.resolve_name(fn) if isinstance(fn, str) else fn)


def valid_labels(use: LabelUse, labels: ArrayLike | None, classes: int | None) -> bool | Array:
    """Whether the labels suit a step. Refuses unsuitable ones, unless they are traced."""
    if labels is None and use not in ("unused", "optional"):
        raise InputError("this loss needs labels: pass them")
    if use not in ("sign", "class"):
        return True
    xp: ModuleType = jnp if is_traced(labels) else np
    given = xp.asarray(labels)
    if given.dtype.kind not in "biuf":
        raise InputError(f"labels must be numbers, not {given.dtype}")
    if xp is jnp:
        given = given.astype(float)
    if use == "sign":
        valid = xp.all(xp.abs(given) == 1) | xp.all((given == 0) | (given == 1))
        wanted = "a margin loss needs labels that are all in {-1, 1} or all in {0, 1}"
    else:
        valid = xp.all((given >= 0) & (given < classes) & (given == xp.floor(given)))
        wanted = f"with {classes} scores, labels must be whole numbers from 0 to one less than that"
    if xp is np and not valid:
        distinct = np.array2string(np.unique(given), threshold=8, separator=", ")
        raise InputError(f"{wanted}, not {distinct}")
    return valid


def signed(score: Array, label: Array) -> Array:
    """The margin y·s, with the label 0 read as −1."""
    return jnp.where(label > 0, score, -score)


def _margin_bounds(lo: Array, hi: Array, label: Array) -> tuple[Array, Array, Array]:
    return jnp.ones_like(lo), jnp.where(label > 0, lo, -hi), jnp.where(label > 0, hi, -lo)


MARGIN = Step(signed, label="sign", closed_form=_margin_bounds)


def is_wrong(margin: Array) -> jax.Array:
    """1 for a margin that is not positive, else 0."""
    return jnp.where(margin <= 0, jnp.ones_like(margin), 0)
