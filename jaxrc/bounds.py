"""Upper bounds on the empirical Rademacher complexity that take no draws."""

from jaxrc._core.types import ArrayLike, Scalar
from jaxrc._data.sample import Data
from jaxrc._engine.bind import bind
from jaxrc._signs import LawName
from jaxrc.classes._exact.finite import Finite
from jaxrc.classes._exact.kernel import Kernel
from jaxrc.classes._exact.linear import Linear
from jaxrc.classes._transforms.symmetrize import symmetrize
from jaxrc.classes.base import FunctionClass

__all__ = ["closed_forms", "jensen", "kernel_trace", "massart", "max_norm"]


def closed_forms(
    cls: FunctionClass, x: Data, y: ArrayLike | None = None, *, law: LawName = "rademacher"
) -> dict[str, Scalar]:
    """Every closed form that applies to `cls`, by name. There may be none.

    Each is an upper bound by itself, so the least may be taken.

    Example:
        >>> found = jaxrc.bounds.closed_forms(jaxrc.Linear(norm=1), [[3.0, 0.0], [4.0, 0.0]])
        >>> {name: round(value, 2) for name, value in found.items()}
        {'massart': 4.16, 'khintchine': 2.5}
    """
    return bind(cls, x, y, key=0, law=law).closed_forms()


def jensen(x: Data, radius: Scalar = 1.0) -> Scalar:
    """B √(Σ ‖x_i‖²) / n, for linear scores with ‖w‖₂ ≤ B.

    Example:
        >>> round(jaxrc.bounds.jensen([[3.0], [4.0]]), 3)
        2.5
    """
    return closed_forms(Linear(radius), x)["jensen"]


def max_norm(x: Data, radius: Scalar = 1.0) -> Scalar:
    """B R / √n with R = max ‖x_i‖, for linear scores with ‖w‖₂ ≤ B. It is at least `jensen`.

    Example:
        >>> round(jaxrc.bounds.max_norm([[3.0], [4.0]]), 3)
        2.828
    """
    return closed_forms(Linear(radius), x)["max_norm"]


def massart(x: Data, symmetrized: bool = False) -> Scalar:
    """max_j ‖a_j‖ √(2 ln N) / n, for the N functions whose values are the columns of `x`.

    a_j is column j less the mean of the columns, which has the same complexity. If `symmetrized`,
    nothing is subtracted and N is doubled.

    Example:
        >>> round(jaxrc.bounds.massart([[0, 1], [1, 0], [0, 1], [1, 0]]), 3)
        0.294
    """
    return closed_forms(symmetrize(Finite()) if symmetrized else Finite(), x)["massart"]


def kernel_trace(cls: Kernel, x: Data) -> Scalar:
    """B √(trace G) / n, for a kernel class of radius B. The complexity is at least 1/√2 of it.

    Example:
        >>> round(jaxrc.bounds.kernel_trace(jaxrc.Kernel("rbf"), [[0.0], [1.0], [2.0], [3.0]]), 3)
        0.5
    """
    return closed_forms(cls, x)["jensen" if cls.kernel == "linear" else "kernel_trace"]
