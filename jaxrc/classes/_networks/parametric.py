"""Any model, as a black box."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Jaxpr

from jaxrc._ascent import Ascent, Effort, Model, Point, reflect
from jaxrc._core.apart import some_rows
from jaxrc._core.compiling import compiled
from jaxrc._core.errors import InputError
from jaxrc._core.jaxprs import equations
from jaxrc._core.keys import probes
from jaxrc._core.pytree import pytree, settle, static
from jaxrc._core.recording import Recording
from jaxrc._core.tracing import held, placed, require
from jaxrc._core.types import Array, Index, PyTree, Scalar
from jaxrc._data.padding import padded
from jaxrc._data.resident import load
from jaxrc._data.sample import Sample
from jaxrc.classes._exact.linear import LinearSolver
from jaxrc.classes._networks.applying import checked_scores, faster, model_inputs, recorded
from jaxrc.classes._networks.bound import Network
from jaxrc.classes._networks.mixing import MIXES_ROWS, check_rows, rows_apart
from jaxrc.classes._networks.proof.peeling import Described
from jaxrc.classes._search.models import rescaled
from jaxrc.classes._search.solver import (
    ascent_problem,
    check_ascent,
    in_dtype,
    measured,
    normalised,
    settings_of,
)
from jaxrc.classes.base import Modelled, Problem
from jaxrc.sets import Ball, Layout, Set
from jaxrc.sets._tree import with_radius

_CHECKED_ROWS, _CHECKED_NUMBERS = 128, 2**22


class _Opened(NamedTuple):
    """A model on a sample, with the point that `init` gave, and its scores for any rows."""

    described: Described
    given: Point
    scores: Callable[[Point, jax.Array], jax.Array]


@pytree
class Parametric(Network):
    """{x ↦ apply(params, x) : params meets `constraint`}, by ascent, so estimates are "lower".

    Args:
        apply: Maps parameters and n examples to scores of shape (n,), or (n, outputs) for one sign
            per example and output. Written with JAX, for any n. A model whose scores for an example
            depend on anything but that example is refused.
        init: Maps a key to parameters, as any pytree. It is called with `jax.random.key(0)`, for
            the shapes, the frozen values and one candidate; ascent starts from random points.
        constraint: A set from `jaxrc.sets` for all the parameters as one vector, `PerLeaf`, or a
            prefix of the parameters' tree that holds sets, `PerLeaf` and `Frozen()`.
        ascent: The steps, restarts and optimiser, where the defaults are not wanted.

    Example:
        A linear model as a black box, whose complexity here is 2.5:

        >>> ball = jaxrc.sets.Ball(1.0)
        >>> cls = jaxrc.Parametric(lambda w, x: x @ w, lambda key: jnp.zeros(2), ball)
        >>> found = jaxrc.estimate(cls, [[3.0, 0.0], [0.0, 4.0]], key=0)
        >>> round(found.value, 2), found.kind
        (2.5, 'lower')
    """

    apply: Callable[[PyTree, jax.Array], jax.Array] = static()
    init: Callable[[jax.Array], PyTree] = static()
    constraint: PyTree
    ascent: Ascent = static(default=Ascent())

    def __init__(
        self,
        apply: Callable[[PyTree, jax.Array], jax.Array],
        init: Callable[[jax.Array], PyTree],
        constraint: PyTree,
        ascent: Ascent | None = None,
    ) -> None:
        if not (callable(apply) and callable(init)):
            raise InputError("Parametric takes two functions: apply(params, x) and init(key)")
        if constraint is None:
            raise InputError("give a constraint: an unbounded class has no finite complexity")
        settle(self, apply=apply, init=init, constraint=constraint, ascent=check_ascent(ascent))

    def bind(self, sample: Sample) -> Problem:
        shown = self.model(sample)
        if sample.array.ndim != 2:
            return ascent_problem(shown, sample)
        guide = functools.partial(LinearSolver, load(shown.model.x)[0], Ball(), None)
        return ascent_problem(shown, sample, guide)

    def opened(self, sample: Sample) -> _Opened:
        """The model recorded on the sample."""
        params = self.init(jax.random.key(0))
        layout = Layout.of(self.constraint, params)
        if not layout.sets:
            raise InputError("every parameter is frozen, or init(key) gave no float array")
        x, valid, dtype = model_inputs(sample, [each.frame()[1:] for each in layout.sets])
        given = tuple(array.astype(dtype) for array in layout.gather(params))

        def scores(point: Point, x: jax.Array) -> jax.Array:
            return checked_scores(self.apply(layout.scatter(point, params), x), len(x))

        row = jax.ShapeDtypeStruct(x.shape[1:], x.dtype)
        one = recorded(lambda point, row: scores(point, row[None])[0], given, row)
        return _Opened(Described(one, layout.sets, layout.names(params), x, valid), given, scores)

    def model(self, sample: Sample) -> Modelled:
        (one, true_sets, _, data, valid), given, scores = self.opened(sample)
        sets, centres, scales = zip(*(each.frame() for each in true_sets), strict=True)
        x, dtype = jnp.asarray(data), given[0].dtype
        centres, scales = jax.tree.map(
            lambda part: in_dtype("the weights", part, dtype), (centres, scales)
        )
        box = _BlackBox(
            x, sets, given, centres, scales, one, placed(1, dtype), np.zeros(len(sets), bool)
        )
        affordable = max(2, _CHECKED_NUMBERS * len(x) // measured(box).kept)
        some = some_rows(x, min(affordable, max(_CHECKED_ROWS, affordable // 16)))
        whole = faster(recorded(scores, given, some, slopes=False))
        anchor, flips, alike = _inspect(*held((box.on(some), whole)))
        valid = valid * require(alike, MIXES_ROWS)
        box, unit = normalised(dataclasses.replace(box, anchor=anchor, flips=flips))
        if sample.traced:  # a bad radius is NaN, even where the scores do not show it
            valid = valid + sum(jnp.sum(0 * scale) for scale in scales)
        return Modelled(box, unit * valid, self.ascent)

    def describe(self, sample: Sample) -> Described:
        described, given, scores = self.opened(sample)
        valid = described.valid * check_rows(scores, given, described.x)
        described = described._replace(valid=valid)
        if sample.grid is None:
            return described
        return described._replace(x=np.asarray(described.x)[: sample.rows])

    @property
    def built_around(self) -> str | None:
        params = self.init(jax.random.key(0))
        layout = Layout.of(self.constraint, params)
        given = ["the centre of sets.Around"] * bool(layout.origins)
        given += [f"a frozen parameter (such as {path!r})" for path in layout.frozen(params)[:1]]
        return " and ".join(given) or None

    def witness(self, sample: Sample) -> list[str | Array]:
        described, given, _ = self.opened(sample)
        outputs = described.one.code.shapes.size
        mixes = padded(probes(8, sample.rows * outputs), (8, sample.height * outputs))
        found = _witnessed(faster(described.one), described.sets, given, described.x, mixes)
        return ["Parametric", settings_of(self.ascent), *map(np.asarray, found)]

    def with_radius(self, radius: float) -> Self:
        return dataclasses.replace(self, constraint=with_radius(self.constraint, radius))

    def wants_float64(self, rows: int) -> bool:
        return True  # `model_inputs` goes back to float32 where the data shows that nothing is lost


@pytree
class _BlackBox(Model):
    """`one` gives the scores of one example, for the free parameters in their true units."""

    x: jax.Array
    sets: tuple[Set, ...]
    anchor: Point
    centres: Point
    scales: Point
    one: Recording
    gain: Scalar
    flips: Array

    @property
    def mirror(self) -> jax.Array | None:
        return jnp.asarray(self.flips)

    @property
    def effort(self) -> Effort:
        # Attention has many local maxima, and the shortest strides end in the worst.
        return Effort(3, 16, (4.0, 0.7, 1.5, 0.7)) if _attends(self.one.code.jaxpr) else Effort()

    def parameters(self, point: Point) -> Point:
        """What a point of the unit sets stands for."""
        return tuple(map(rescaled, point, self.centres, self.scales))

    def scores(self, point: Point, variant: Index) -> jax.Array:
        scores, dtype = (
            jax.vmap(faster(self.one), (None, 0))(self.parameters(point), self.x),
            point[0].dtype,
        )
        return (scores.astype(jnp.promote_types(scores.dtype, dtype)) * self.gain).astype(dtype)


def _attends(jaxpr: Jaxpr) -> bool:
    """Whether a product follows a softmax."""
    exponentials, softmax = set(), False
    for eqn in equations(jaxpr):
        name = eqn.primitive.name
        if name == "dot_general" and softmax:
            return True
        if name == "exp":
            exponentials.add(id(eqn.outvars[0]))
        softmax |= name == "reduce_sum" and id(eqn.invars[0]) in exponentials
    return False


@compiled
def _inspect(box: _BlackBox, whole: Recording) -> tuple[Point, jax.Array, jax.Array]:
    """The anchor, the flips, and whether some examples score together as they do alone."""
    box = dataclasses.replace(box, anchor=_anchor(box))
    alike = rows_apart(box.one, whole, lambda key: box.parameters(box.random_point(key)), box.x)
    return box.anchor, _flips(box), alike


@compiled
def _witnessed(
    one: Recording, sets: tuple[Set, ...], given: Point, x: Array, mixes: Array
) -> list[jax.Array]:
    """Each set's support in a fixed direction, and `mixes` of all the scores at three points.

    Those are the given parameters, the support point, and a dense point of about the sets' size.
    """
    noise = jnp.split(probes(sum(w.size for w in given)), np.cumsum([w.size for w in given])[:-1])
    ways = [z.reshape(w.shape).astype(w.dtype) for z, w in zip(noise, given, strict=True)]
    pairs = zip(sets, ways, strict=True)
    supports, corners = zip(
        *(jax.value_and_grad(each.support)(z) for each, z in pairs), strict=True
    )
    dense = tuple(z * size / jnp.sum(z * z) for z, size in zip(ways, supports, strict=True))

    def sums(point: Point) -> jax.Array:
        scores = lax.map(functools.partial(one, point), x, batch_size=_CHECKED_ROWS).ravel()
        return jnp.sum(jnp.nan_to_num(scores, posinf=0, neginf=0)[None] * mixes, 1)

    return [
        jnp.stack(supports),
        *lax.map(sums, jax.tree.map(lambda *w: jnp.stack(w), given, corners, dense)),
    ]


def _flips(box: _BlackBox) -> jax.Array:
    """Arrays whose negation negates the scores exactly, at some random points; or none of them.

    Tried are each array, each with its neighbour (an output layer and its bias), and all.
    """
    single = np.eye(len(box.sets), dtype=bool)
    some = np.vstack([single, single[1:] | single[:-1], single.any(0)])
    trials = jnp.asarray(np.unique(some & [each.symmetric for each in box.sets], axis=0))

    def negates(each: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        point = tuple(each[1] * part for part in box.random_point(each[0]))
        every = jnp.vstack([jnp.zeros_like(trials[0]), trials])
        scores = lax.map(lambda flips: box.scores(reflect(point, flips), 0), every)
        return (scores[1:] == -scores[:1]).all((1, 2)), scores[0].any()

    # Small points show an offset that saturated scores would hide.
    sizes = jnp.array([1, 1, 1e-2, 1e-4], box.anchor[0].dtype)
    works, alive = lax.map(negates, (jax.random.split(jax.random.key(1), 4), sizes))
    works = works.all(0) & alive[:2].all()
    return trials[jnp.argmax(works)] & works.any()


def _anchor(box: _BlackBox) -> Point:
    """The initial parameters, which `box.anchor` holds so far, as a point inside the sets."""
    anchor = []
    for each, centre, scale, w in zip(box.sets, box.centres, box.scales, box.anchor, strict=True):
        centre, scale = (jnp.broadcast_to(part, w.shape) for part in (centre, scale))
        w = jnp.nan_to_num((w - centre).astype(scale.dtype) / scale, posinf=1, neginf=-1)
        gauge = each.gauge(w)
        anchor.append(each.support_point(w) if gauge is None else w / jnp.maximum(gauge, 1))
    return tuple(anchor)
