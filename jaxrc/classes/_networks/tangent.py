"""A model's linearisation. Its signed sum is one backward pass, so its suprema are exact."""

import dataclasses
import math
from collections.abc import Callable
from typing import Annotated, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxrc._ascent import Footprint, Point
from jaxrc._core.checks import nonnegative
from jaxrc._core.errors import InputError
from jaxrc._core.pytree import pytree, settle, static
from jaxrc._core.tracing import (
    arrays_for,
    divisor,
    held,
    in_units,
    is_traced,
    known,
    placed,
    require,
)
from jaxrc._core.types import Array, PyTree, Scalar
from jaxrc._data.sample import Sample
from jaxrc._signs import Given
from jaxrc.classes._networks.applying import checked_scores, model_inputs, recorded
from jaxrc.classes._networks.mixing import check_rows
from jaxrc.classes._networks.parametric import Parametric
from jaxrc.classes._networks.tangent_solver import (
    NOT_FINITE,
    Linearised,
    Steps,
    TangentSolver,
    lengths_of,
)
from jaxrc.classes.base import FunctionClass, Modelled, Problem, probing, solved, without_padding
from jaxrc.sets import Ball, Layout, PerLeaf
from jaxrc.sets._tree import with_radius


@pytree
class Tangent(FunctionClass):
    """{x ↦ ⟨∇ apply(params, x), d⟩ : d meets `constraint`}: a model's linearisation at `params`.

    The supremum is the constraint's support function at Σ σ_i ∇ apply(params, x_i), which is one
    backward pass. So it is exact for any model. It says nothing of the model far from `params`.

    Args:
        apply: Maps parameters and n examples to scores of shape (n,), or (n, outputs) for one sign
            per example and output. Written with JAX, for any n. A model whose scores for an example
            depend on anything but that example is refused.
        params: Any pytree, such as a Flax NNX or Equinox model. Later changes to it are not seen.
        constraint: For the step d, as for `Parametric`. By default each float array of d has at
            most the Euclidean norm of that array of `params`, times the radius of a sweep.

    Example:
        >>> cls = jaxrc.Tangent(lambda w, x: x @ w, jnp.array([3.0, 4.0]))
        >>> round(jaxrc.estimate(cls, jnp.eye(2), key=0).value, 3)  # ‖w‖ √2 / 2
        3.536
    """

    apply: Callable[[PyTree, jax.Array], jax.Array] = static()
    arrays: dict[int, Array]
    constraint: PyTree
    radius: Scalar
    tree: jax.tree_util.PyTreeDef = static()
    others: tuple[object, ...] = static()
    parts: tuple[str, ...] = static()
    needs_loss = pads = any_law = True
    built_around = "the point at which the model is linearised"

    def __init__(
        self,
        apply: Callable[[PyTree, jax.Array], jax.Array],
        params: PyTree,
        constraint: PyTree = None,
    ) -> None:
        if not callable(apply):
            raise InputError(f"apply must be a function of (params, x), got {apply!r:.60}")
        # Leaves such as an Equinox model's activations could not pass into `jit`.
        leaves, tree = jax.tree.flatten(params)
        arrays = {
            number: leaf if isinstance(leaf, jax.Array) else np.array(leaf)
            for number, leaf in enumerate(leaves)
            if isinstance(leaf, jax.Array | np.ndarray | np.generic)
        }
        others = tuple(None if number in arrays else leaf for number, leaf in enumerate(leaves))
        settle(self, apply=apply, arrays=arrays, constraint=constraint, radius=1.0)
        settle(self, tree=tree, others=others, parts=())

    @property
    def params(self) -> PyTree:
        """A copy of the parameters."""
        leaves = [self.arrays.get(number, leaf) for number, leaf in enumerate(self.others)]
        return jax.tree.unflatten(self.tree, leaves)

    def bind(self, sample: Sample) -> Problem:
        cls, x, valid = self._working(sample)
        point, steps, unit = cls._steps()
        valid = valid * cls._check_rows(x)
        point, row = beside(x, point), jnp.zeros_like(x, shape=x.shape[1:])
        one = recorded(lambda point, row: cls._scores(point, row[None])[0], point, row)
        network = Linearised(x, (), point, one)
        solver = TangentSolver(network, steps, Footprint.of(network), self.parts)
        solver, size = solver.normalised(sample.key)
        unit = unit * size
        coarse = one.epsilon > float(np.finfo(np.float32).eps)
        work = Footprint.of(network, sample.rows).work
        return Problem(
            without_padding(solver.centred() if sample.centre else solver, sample),
            "unbiased",
            lambda: solver.score_range(unit, coarse).leading(sample.rows),
            unit * valid,
            checked=True,
            outputs=solver.footprint.outputs,
            width=math.ceil(work / sample.rows / solver.footprint.outputs),
            usual_draws=256,
            notes=("the model computes in half precision, which limits the digits",) * coarse,
            failure=NOT_FINITE,
        )

    def model(self, sample: Sample) -> Modelled:
        cls, x, _ = self._working(sample)
        point, steps, unit = cls._steps()
        unit = unit * cls._check_rows(x)

        def linearised(step: Point, x: jax.Array) -> jax.Array:
            own = cls._in(step[0].dtype)
            scores, back = jax.vjp(lambda at: own._scores(at, x), own._point())
            # Forward mode would refuse a model that defines its own backward pass.
            return jax.vjp(back, jnp.zeros_like(scores))[1]((steps.scaled(step),))[0]

        shown = Parametric(linearised, lambda key: point, steps.sets).model(sample)
        return shown._replace(unit=shown.unit * unit)

    def witness(self, sample: Sample) -> list[str | Array]:
        problem = self.bind(dataclasses.replace(sample, centre=False))
        signs = Given.of(probing(sample, problem.outputs))
        found = solved(problem.solver, signs, sample.key)
        return ["Tangent", in_units(jnp.stack(found[:2]), problem.unit / sample.rows)]

    def with_radius(self, radius: float) -> Self:
        if self.constraint is None:
            return self._with(radius=nonnegative("radius", radius))
        return self._with(constraint=with_radius(self.constraint, radius))

    def wants_float64(self, rows: int) -> bool:
        return True  # `model_inputs` goes back to float32 where the data shows that nothing is lost

    def itemised(self) -> Self:
        """The same class, whose estimates have details in proportion to each set's part."""
        return self._with(parts=tuple(self._names()))

    def _with(self, **fields: PyTree) -> Self:
        changed = object.__new__(type(self))
        settle(changed, **vars(self) | fields)
        return changed

    def _in(self, dtype: np.dtype) -> Self:
        """The same class, with its floats in `dtype`."""
        floats = {k: w for k, w in self.arrays.items() if jnp.issubdtype(w.dtype, jnp.floating)}
        return self._with(
            arrays=self.arrays | {k: jnp.asarray(w, dtype) for k, w in floats.items()}
        )

    def _working(self, sample: Sample) -> tuple[Self, jax.Array, Scalar]:
        """The class and `x` in the working precision; and 1, or NaN for bad traced values."""
        free = () if sample.traced else self._free().values()
        x, valid, dtype = model_inputs(sample, [float(np.abs(w).max()) for w in free])
        return self._in(dtype), x, valid

    def layout(self) -> Layout:
        """The sets of the step, matched with the parameters."""
        rule = PerLeaf(Ball()) if self.constraint is None else self.constraint
        layout = Layout.of(rule, self.params, strict=self.constraint is not None)
        if layout.origins:
            raise InputError("Tangent constrains a step from params, so leave Around out")
        if not layout.sets:
            raise InputError("every parameter is frozen, or params holds no float array")
        return layout

    def _free(self) -> dict[int, Array]:
        return {number: self.arrays[number] for group in self.layout().groups for number in group}

    def _point(self) -> Point:
        return self.layout().gather(self.params)

    def _apply(self, point: Point, x: jax.Array) -> jax.Array:
        return self.apply(self.layout().scatter(point, self.params), x)

    def _scores(self, point: Point, x: jax.Array) -> Annotated[jax.Array, "rows outputs"]:
        return checked_scores(self._apply(point, x), len(x))

    def _check_rows(self, x: jax.Array) -> Scalar:
        free = self._free()

        def scores(arrays: Point, x: jax.Array) -> jax.Array:
            params = self._with(arrays=self.arrays | dict(zip(free, arrays, strict=True))).params
            return checked_scores(self.apply(params, x), len(x))

        return check_rows(scores, tuple(free.values()), x)

    def _names(self) -> list[str]:
        """For each set, the path of its array, or those of its first and last."""
        groups = self.layout().names(self.params)
        ends = (dict.fromkeys([group[0][1], group[-1][1]]) for group in groups)
        return [" to ".join(paths) or "params" for paths in ends]

    def _steps(self) -> tuple[Point, Steps, Scalar]:
        """The free parameters, the steps that they may take, and the unit of those."""
        point = self._point()
        sets, radii = zip(*(each.unit() for each in self.layout().sets), strict=True)
        lengths = lengths_of(point)
        xp = arrays_for(lengths)
        lengths = xp.asarray(lengths)
        finite = xp.isfinite(lengths)
        valid = require(
            finite.all(),
            lambda: f"params has NaN or infinity in {self._names()[finite.argmin()]!r}",
        )
        if self.constraint is None:
            unit = divisor(held(known(lengths.max())))
            return (
                point,
                Steps(sets, placed(lengths / unit, lengths.dtype)),
                unit * self.radius * valid,
            )
        unit = divisor(held(sum(radii)))
        shares = jnp.stack([jnp.asarray(radius / unit, lengths.dtype) for radius in radii])
        return point, Steps(sets, shares), unit * valid


def beside(x: jax.Array, point: Point) -> Point:
    """`point` as each device's own. Under `shard_map` a shared one has its gradients summed."""
    return tuple(w + jnp.zeros_like(x, w.dtype, shape=()) for w in point) if is_traced(x) else point
