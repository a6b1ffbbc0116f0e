"""The ways to ask jaxrc for one number. To add one, write a function and list it in ROUTES.

A route takes a `Question` and some data, and returns an estimate or, for `suprema`, a kind and
an array.
"""

import contextlib
import dataclasses
import functools
import tempfile
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np
import scipy.sparse
from jax.sharding import AxisType, NamedSharding

import jaxrc
from jaxrc._core.keys import key_words
from jaxrc._signs import Plan, law_named


@dataclasses.dataclass
class Question:
    """`other` is a class that differs in one setting. `given` are the signs for `suprema`."""

    build: Callable
    options: dict
    given: np.ndarray
    other: object = None

    @functools.cached_property
    def cls(self):
        return self.build()

    @functools.cached_property
    def jitted(self):
        cls = self.cls  # built outside the trace
        return jax.jit(lambda x, y, mask: jaxrc.estimate(cls, x, y, mask=mask, **self.options))

    @functools.cached_property
    def jitted_with_class(self):
        return jax.jit(lambda cls, x, y: jaxrc.estimate(cls, x, y, **self.options))


@dataclasses.dataclass(frozen=True)
class Route:
    """`traced` routes get float32, and refuse by NaN. `needs` is a trait of the class."""

    ask: Callable
    traced: bool = False
    masked: bool = False
    needs: str | None = None
    odds: int = 1


def eager(q, data):
    return jaxrc.estimate(q.cls, data.held, data.y, **q.options)


def after_another(q, data):
    """The programs that the other class compiled must not serve this one."""
    with contextlib.suppress(jaxrc.InputError):
        jaxrc.estimate(q.other, data.held, data.y, **q.options)
    return eager(q, data)


def suprema(q, data):
    signs = q.given if q.given.shape[2] > 1 else q.given[:, :, 0]
    kind = eager(q, data).kind
    if kind not in ("unbiased", "lower"):  # a bound says nothing of single suprema
        return eager(q, data)
    return kind, jaxrc.suprema(q.cls, data.held, signs, data.y, law=q.options["law"])


def jit(q, data):
    return q.jitted_with_class(q.cls, data.x, data.y)


def _spoilt(data):
    """Rows that a mask leaves out may hold anything."""
    return np.where(data.kept[:, None], data.x, np.nan) if data.x.dtype.kind == "f" else data.x


def mask(q, data):
    return jaxrc.estimate(q.cls, _spoilt(data), data.y, mask=data.kept, **q.options)


def mask_under_jit(q, data):
    return q.jitted(_spoilt(data), data.y, data.kept)


def run(q, data, **more):
    return jaxrc.run(q.cls, data.held, data.y, progress=False, **q.options | more)


def resumed(q, data):
    """It goes on from half of the draws, or starts again with larger blocks."""
    half = {"draws": q.options["draws"] // 2}
    with tempfile.TemporaryDirectory() as folder:
        run(q, data, checkpoint=Path(folder, "run.json"), **half)
        try:
            return run(q, data, checkpoint=Path(folder, "run.json"))
        except jaxrc.InputError as error:
            raise AssertionError(f"its own checkpoint was refused: {error}") from None


def foreign_checkpoint(q, data):
    """The other class's checkpoint must be refused, unless it holds the right value."""
    fresh = run(q, data)
    with tempfile.TemporaryDirectory() as folder:
        with contextlib.suppress(jaxrc.InputError):
            run(
                dataclasses.replace(q, build=lambda: q.other),
                data,
                checkpoint=Path(folder, "run.json"),
            )
        with contextlib.suppress(jaxrc.InputError):
            lent = run(q, data, checkpoint=Path(folder, "run.json"))
            assert np.isclose(lent.value, fresh.value, 1e-4, 0), f"it lent {lent} for {fresh}"
    return fresh


def stream(q, data):
    chunks = jaxrc.Stream(np.split(data.x, [1, 4]), len(data.x))
    return jaxrc.estimate(q.cls, chunks, data.y, **q.options)


def sparse(q, data):
    table = scipy.sparse.csr_array(data.x.astype(np.float32) if data.x.dtype == "f2" else data.x)
    return jaxrc.estimate(q.cls, table, data.y, **q.options)


def sharded_rows(q, data):
    return run(q, data, shard="rows")


def _on_mesh(axis, jitted, q, data):
    """The rows are spread over the devices if they divide evenly, and otherwise copied."""
    mesh = jax.make_mesh((jax.device_count(),), ("rows",), (axis,))
    spec = jax.P() if len(data.x) % mesh.size else jax.P("rows")
    x, y, kept = jax.device_put((data.x, data.y, data.kept), NamedSharding(mesh, spec))
    with jax.set_mesh(mesh):
        if jitted:
            return q.jitted(x, y, kept)
        return jaxrc.estimate(q.cls, x, y, mask=kept, **q.options)


ROUTES = {
    "eager": Route(eager, odds=2),
    "after another": Route(after_another, odds=2),
    "suprema": Route(suprema),
    "jit": Route(jit, traced=True),
    "mask": Route(mask, masked=True),
    "mask under jit": Route(mask_under_jit, traced=True, masked=True),
    "run": Route(run),
    "resumed": Route(resumed),
    "foreign checkpoint": Route(foreign_checkpoint, odds=8),
    "stream": Route(stream, needs="sources"),
    "sparse": Route(sparse, needs="sources"),
    "sharded rows": Route(sharded_rows, needs="sources"),
    "auto mesh": Route(functools.partial(_on_mesh, AxisType.Auto, True), True, True),
    "explicit mesh": Route(functools.partial(_on_mesh, AxisType.Explicit, True), True, True),
    "eager on a mesh": Route(functools.partial(_on_mesh, AxisType.Explicit, False), True, True),
}


@functools.cache
def signs_of(scheme, rows, outputs, draws, blocks, law, key):
    """The signs behind an estimate that drew them, of shape (blocks, size, rows, outputs)."""
    plan = Plan(scheme, rows, outputs, draws // blocks, law=law_named(law))
    spelled = jax.jit(lambda signs: signs.spell())(plan.signs(key_words(key), 0, blocks))
    return np.float64(spelled).reshape(-1, blocks, outputs, rows).transpose(1, 0, 3, 2)
