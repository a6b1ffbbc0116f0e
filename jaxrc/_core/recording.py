"""A user's function, known by what it computes.

`jit` knows a function by its address. It would compile a fresh copy again, and keep an old value of
whatever a function reads. So each call records the function anew, and only the recording is run.
"""

import contextlib
import dataclasses
import hashlib
import itertools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr, JaxprEqn

from jaxrc._core.jaxprs import OWN_SLOPES, equations, walk
from jaxrc._core.pytree import pytree, static
from jaxrc._core.types import Array, PyTree


@dataclasses.dataclass(frozen=True)
class Code:
    """A jaxpr of the constants and then the arguments. Two are equal if they compute the same."""

    digest: bytes
    tree: jax.tree_util.PyTreeDef
    jaxpr: Jaxpr = dataclasses.field(compare=False, repr=False)
    shapes: PyTree = dataclasses.field(compare=False, repr=False)


@pytree
class Recording:
    """A function as a pytree. The arrays that it read are leaves, so new ones do not recompile."""

    constants: list[Array]
    code: Code = static()

    def __call__(self, *arguments: PyTree) -> PyTree:
        """The function's value, for arguments of the shapes and dtypes that it was recorded on."""
        found = jax.core.eval_jaxpr(self.code.jaxpr, (), *jax.tree.leaves((self, arguments)))
        return jax.tree.unflatten(self.code.tree, found)

    @property
    def epsilon(self) -> float:
        """The machine epsilon of the coarsest floats that it computes with."""
        dtypes = {
            getattr(var.aval, "dtype", bool)
            for eqn in equations(self.code.jaxpr)
            for var in eqn.outvars
        }
        floats = [dtype for dtype in dtypes if jnp.issubdtype(dtype, jnp.floating)]
        return max([0.0, *(float(jnp.finfo(dtype).eps) for dtype in floats)])

    @property
    def slack(self) -> float:
        """The share of its largest value by which two ways to evaluate it may differ."""
        return max(1e-3, 16 * self.epsilon)


def record(
    function: Callable[..., PyTree], *arguments: PyTree, slopes: bool = True, exact: bool = True
) -> Recording:
    """Trace `function` on arguments like these, with products at full precision if `exact`.

    If its `slopes` matter, a derivative that it defines for itself is part of what it computes.
    """

    def spelled(constants: list[Array], leaves: list[Array]) -> list[Array]:
        return jax.core.eval_jaxpr(closed, constants, *leaves)

    with jax.default_matmul_precision("highest") if exact else contextlib.nullcontext():
        # A fresh function, since JAX would remember the trace of one that it has seen.
        trace = jax.make_jaxpr(lambda *given: function(*given), return_shape=True)
        closed, shapes = trace(*arguments)
        constants, leaves = list(closed.consts), jax.tree.leaves(arguments)
        jaxpr = jax.make_jaxpr(spelled)(constants, leaves) if constants else closed
        # Its equations hold on to the mesh that was in use.
        digest = _digest(jaxpr) + repr(jax.sharding.get_abstract_mesh()).encode()
        names = (eqn.primitive.name for eqn in equations(jaxpr))
        if slopes and any(name.startswith(("custom_", *OWN_SLOPES)) for name in names):
            with contextlib.suppress(NotImplementedError, ValueError):  # it has no derivative
                digest += _digest(_pullback(jaxpr))
    return Recording(constants, Code(digest, jax.tree.structure(shapes), jaxpr, shapes))


def _digest(program: Jaxpr) -> bytes:
    digest, names = hashlib.sha256(), itertools.count()

    def add(value: object) -> int:
        if isinstance(value, Jaxpr):
            digest.update(_digest(value))
        elif isinstance(value, tuple | list):
            digest.update(f"{type(value).__name__} {list(map(add, value))}".encode())
        elif hasattr(value, "__array__") and not isinstance(value, type):
            keyed = jax.dtypes.issubdtype(jax.typeof(value).dtype, jax.dtypes.prng_key)
            array = np.asarray(jax.random.key_data(value) if keyed else value)  # type: ignore[arg-type]
            digest.update(f"{array.shape} {array.dtype}".encode() + array.tobytes())
        elif callable(value) and not isinstance(value, type):
            # Objects that differ can print alike. The jaxpr keeps this one, and so its address.
            called = getattr(value, "callback_func", value)
            parts = getattr(called, "__self__", None), getattr(called, "__func__", called)
            digest.update(f"{list(map(id, parts))};".encode())
        else:
            digest.update(f"{value!r};".encode())
        return next(names)

    def equation(eqn: JaxprEqn, operands: list[int]) -> list[int]:
        digest.update(f"{eqn.primitive.name} {operands} {list(eqn.params)}".encode())
        add(tuple(eqn.params.values()))
        return [next(names) for _ in eqn.outvars]

    add(str(walk(program, [add(var.aval) for var in program.invars], equation, add)))
    return digest.digest()


def _pullback(jaxpr: Jaxpr) -> Jaxpr:
    def floats(*inputs: Array) -> list[Array]:
        found = jax.core.eval_jaxpr(jaxpr, (), *inputs)
        return [each for each in found if jnp.issubdtype(jnp.result_type(each), jnp.floating)]

    def pull(*inputs: Array) -> PyTree:
        found, back = jax.vjp(floats, *inputs)
        return back(found)

    return jax.make_jaxpr(pull)(*(var.aval for var in jaxpr.invars))
