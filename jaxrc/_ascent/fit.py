"""A start for a model that saturates: fit it to the signs, as one would train a classifier.

Large random weights saturate a model, which leaves no gradient, and rows that are alike make the
gradient a poor direction. So the fit starts from small weights and uses L-BFGS. Its loss on the
inner scores is at first logistic, which pulls on every wrong row, and turns by stages into the
model's own objective, which gives up the rows that cost too much.
"""

import functools
import math
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
from jax import lax
from jax.flatten_util import ravel_pytree

from jaxrc._ascent.lbfgs import descend
from jaxrc._ascent.model import Model, Point
from jaxrc._ascent.rows import Footprint, SignRows, each_row, map_rows, sum_rows
from jaxrc._ascent.saturation import Parts, take_apart
from jaxrc._core.compiling import compiled
from jaxrc._core.numerics import ceil_div, root
from jaxrc._core.pytree import pytree
from jaxrc._core.tracing import is_traced
from jaxrc._core.types import Index, Scalar


class _Stage(NamedTuple):
    """The loss of one stage of a fit. The last stage climbs the model itself, if it has a gradient.

    Attributes:
        power: q in the loss (1 − p^q)/q, where p is the logistic function of a row's margin. Near 0
            that is the logistic loss, and at 1 a sigmoid.
        penalty: The cost of the mean square input of squashing units, which keeps them soft.
        blur: The width that every other fit gives a step, in spreads of the inner scores. A sharp
            step suits weights that can shrink until it looks soft; those around a centre cannot.
    """

    power: Scalar
    penalty: Scalar
    blur: Scalar


_STAGES = (
    _Stage(0.001, 0.3, 0.5),
    _Stage(0.001, 0.1, 0.5),
    _Stage(0.5, 0.03, 0.25),
    _Stage(0.5, 0.01, 0.25),
    _Stage(0.8, 0.003, 0.12),
    _Stage(1.0, 0.001, 0.06),
    _Stage(1.0, 0.0001, 0.03),
    _Stage(1.0, 0.0, 0.0),
)
_STEP_WIDTH = 1e-5  # in spreads, for a step, which has no width of its own
_SATURATED = 0.5  # the root mean square of hidden inputs from which a fit is worth its time
_PROBES, _PROBED_ROWS = 24, 1024
POINTS = 24
"""About how many points' worth of memory one fit holds."""


class Sigmoid(NamedTuple):
    """height · logistic((inner − centre) / width), which is like a link up to a constant."""

    centre: SignRows
    width: SignRows
    height: SignRows


@pytree
class Fit:
    """What is known of a model before any signs are drawn.

    Attributes:
        wanted: Whether the model saturates at this size.
        flat: Whether the link is a step, and so has no gradient to finish with.
        spread: How far the inner scores move between the centre and the boundary of the sets.
        shrink: For each set, a factor that keeps random weights from saturating anything.
        curvature: For each weight, the sum over the rows of its squared effect on the margin.
        examples: The rows that count. The rest are padding.
    """

    sigmoid: Sigmoid
    wanted: jax.Array
    flat: jax.Array
    spread: jax.Array
    shrink: jax.Array
    curvature: Point
    examples: Index

    @staticmethod
    def of(model: Model, examples: int) -> "Fit | None":
        """The fit for `model`, or None where it is known not to help."""
        model = lax.stop_gradient(model.explicit)
        if not jax.eval_shape(_may_saturate, model):
            return None
        fit = _prepare(model, examples, step=Footprint.of(model).step(1))
        return fit if is_traced(fit) or fit.wanted else None

    def run(
        self, model: Model, signs: SignRows, random: Point, index: Index, steps: Index, rows: int
    ) -> tuple[Point, jax.Array, jax.Array]:
        """Fit number `index`, in about so many steps of `rows` rows at a time.

        It gives its best point, the value there, and for each set whether it moved.
        """
        model, variant = model.explicit, index % model.variants
        blur = jnp.where(self.flat & (index // model.variants % 2 == 1), self.spread, 0)
        curvature, unflatten = ravel_pytree(self.curvature)
        widths, live = self.sigmoid.width, jnp.arange(model.rows)[None] < self.examples
        sharpness = jnp.mean(widths / jnp.maximum(widths, _STAGES[0].blur * blur), where=live)
        count = len(signs) * jnp.asarray(self.examples, signs.dtype)
        # Dividing by each weight's effect evens out features of different sizes. The sets' own
        # curvature takes over where the effect is small, since there the boundary is what binds.
        floor = count + 1e-12 * curvature.max()
        scale = lax.rsqrt(curvature * sharpness**2 + floor) * count**0.5

        def point_of(vector: jax.Array) -> Point:
            parts = zip(model.sets, unflatten(scale * vector), strict=True)
            return cast(Point, tuple(each.wrap(part) for each, part in parts))

        def evaluate(vector: jax.Array, number: Index) -> tuple[jax.Array, jax.Array, jax.Array]:
            stage = _Stage(*jnp.array(_STAGES, signs.dtype)[number])
            last = (number == len(_STAGES) - 1) & ~self.flat

            def cost(
                point: Point, piece: Model, own: SignRows, sigmoid: Sigmoid
            ) -> tuple[jax.Array, jax.Array]:
                inner, scores, hidden = _evaluate(piece, point, variant)
                value, pull = jnp.sum(scores * own), own * sigmoid.height
                margin = (inner - sigmoid.centre) / jnp.maximum(sigmoid.width, stage.blur * blur)
                logs = jax.nn.log_sigmoid(jnp.sign(pull) * margin)
                loss = -jnp.sum(jnp.abs(pull) * jnp.expm1(stage.power * logs)) / stage.power
                penalty = stage.penalty * jnp.sum(jnp.abs(own) * _mean_squares(hidden, own))
                return jnp.where(last, -value, loss) + penalty, value

            point, pullback = jax.vjp(point_of, vector)
            term = functools.partial(jax.value_and_grad(cost, has_aux=True), point)
            (total, value), grad = sum_rows(term, model, rows, signs, self.sigmoid)
            return total, pullback(grad)[0], value

        start = ravel_pytree(_scaled(random, self.shrink))[0] / scale
        each = jnp.where(self.wanted, -(-steps // len(_STAGES)), 0)
        last, vector, value = descend(evaluate, start, len(_STAGES), each)
        moved = [part.any() for part in unflatten(last - start)]
        return point_of(vector), value, jnp.stack(moved)


def _evaluate(
    model: Model, point: Point, variant: Index
) -> tuple[SignRows, SignRows, list[jax.Array]]:
    """The inner scores, the scores, and the inputs of squashing units, with their rows first."""

    def one(row: Model) -> tuple[jax.Array, jax.Array, list[jax.Array]]:
        parts = take_apart(row, point, variant)
        return parts.inner[0], parts.link(parts.inner)[0], [each.ravel() for each in parts.hidden]

    inner, scores, hidden = each_row(one, model)
    return inner.T, scores.T, hidden


def _mean_squares(hidden: list[jax.Array], like: SignRows) -> SignRows:
    """For each row, added up over the layers."""
    return sum((jnp.mean(each * each, 1)[None] for each in hidden), jnp.zeros_like(like))


@compiled
def _may_saturate(model: Model) -> tuple[jax.Array, ...]:
    """Empty if not, so that the shapes alone give the answer."""
    parts = take_apart(model.on(jax.tree.map(lambda leaf: leaf[:1], model.x)), model.anchor, 0)
    wraps = all(each.wrap(w) is not None for each, w in zip(model.sets, model.anchor, strict=True))
    return (parts.inner,) if wraps and (parts.linked or parts.hidden) else ()


@compiled
def _prepare(model: Model, examples: Index, *, step: int) -> Fit:
    stride = ceil_div(model.rows, _PROBED_ROWS)
    some = model.on(jax.tree.map(lambda leaf: leaf[::stride], model.x))
    keys = jax.random.split(jax.random.key(3), (2, _PROBES))
    whole = jnp.ones(len(model.sets), model.anchor[0].dtype)
    ones = jnp.ones((1, some.rows), whole.dtype)
    live = (stride * jnp.arange(some.rows)[None] < examples).astype(whole.dtype)
    centre = tuple(map(jnp.zeros_like, model.anchor))

    def changes(shrink: jax.Array, key: jax.Array, widths: SignRows) -> jax.Array:
        """The mean square changes from the centre: of inner scores, and of hidden inputs."""
        point = _scaled(model.random_point(key), shrink)

        def term(piece: Model, own: SignRows, widths: SignRows) -> jax.Array:
            ends = (_evaluate(piece, at, 0) for at in (point, centre))
            inner, _, hidden = jax.tree.map(lambda a, b: a - jnp.nan_to_num(b), *ends)
            squares = jnp.mean((inner / widths) ** 2, 0, keepdims=True), _mean_squares(hidden, own)
            return jnp.sum(jnp.concatenate(squares) * own, 1)

        return sum_rows(term, some, step, live, widths) / live.sum()

    def settle(logs: jax.Array, key: jax.Array) -> tuple[jax.Array, None]:
        """A step toward changes of at most about 1: first of hidden inputs, then of inner scores.

        Of the sets that cause them, the least shrunk go down together. So they keep their balance,
        and the start is the same for every large radius.
        """

        def excess(logs: jax.Array) -> jax.Array:
            inner, hidden = changes(jnp.exp(logs), key, widths)
            return jnp.log(jnp.where(hidden > 2, hidden, jnp.where(bounded.any(), inner, 0)))

        size, slope = jax.value_and_grad(excess)(logs)
        change, causes = size / jnp.maximum(slope.sum(), 2), slope != 0
        level = jnp.where(causes, logs, -jnp.inf).max() - jnp.nan_to_num(change, nan=2, posinf=2)
        return jnp.where(causes & (size > 0), jnp.minimum(logs, level), logs), None

    def probe(total: Point, key: jax.Array) -> tuple[Point, None]:
        """A random sum of the rows' gradients has the curvature as its mean square."""
        first, second = jax.random.split(key)
        point = _scaled(model.random_point(first), shrink)

        def term(piece: Model, own: SignRows) -> Point:
            return jax.grad(lambda at: jnp.sum(_evaluate(piece, at, 0)[0] * own))(point)

        noise = jnp.sign(jax.random.uniform(second, widths.shape, jnp.float32) - 0.5)
        grad = sum_rows(term, some, step, noise.astype(widths.dtype) * live / widths)
        squares = (jnp.nan_to_num(part**2, posinf=0) * (stride / _PROBES) for part in grad)
        return tuple(map(jnp.add, total, squares)), None

    def measure(row: Model) -> tuple[Sigmoid, jax.Array, jax.Array]:
        return _measure(take_apart(row, centre, 0), spread)

    with jax.default_matmul_precision("highest"):
        squares = lax.map(lambda key: changes(whole, key, ones), keys[0, :4])
        spread, hidden = root(jnp.nanmean(squares, 0))
        spread = jnp.where(spread > 0, spread, 1)
        sigmoid, bounded, flat = map_rows(functools.partial(each_row, measure), model, step)
        sigmoid = Sigmoid(*(part[:, 0].T for part in sigmoid))
        widths = sigmoid.width[:, ::stride]
        shrink = jnp.exp(lax.scan(settle, 0 * whole, keys[0])[0])
        curvature = lax.scan(probe, centre, keys[1])[0]
    wanted = bounded.any() | (hidden > _SATURATED)
    return Fit(sigmoid, wanted, flat.any(), spread, shrink, curvature, examples)


def _measure(parts: Parts, spread: jax.Array) -> tuple[Sigmoid, jax.Array, jax.Array]:
    """For each score: the sigmoid with its link's quartiles; if the link is bounded; if a step.

    Without a bounded link it is a sigmoid about the inner score, as wide as those spread.
    """

    def inner(place: jax.Array) -> jax.Array:
        """From −80 to 80, places cover every size of score on a logarithmic scale."""
        return spread * jnp.sign(place) * jnp.exp2(jnp.abs(place) - 50)

    def link(place: jax.Array) -> jax.Array:
        return parts.link(inner(place))

    one = jnp.ones_like(parts.inner)
    far = jax.vmap(link)(jnp.array([80, 70, -80, -70, 0], one.dtype)[:, None, None] * one[None])
    hi, limited = far[0], jnp.abs(far[1] - far[0]) + jnp.abs(far[3] - far[2])
    # A link with no lower limit, like min(s, 1), is taken to follow a score that is never negative.
    whole = limited < 0.01 * jnp.abs(hi - far[2])
    least, lo = jnp.where(whole, -80, 0 * one), jnp.where(whole, far[2], far[4])
    height = hi - lo
    bounded = whole | (jnp.abs(far[1] - hi) < 0.01 * jnp.abs(height))

    def crossing(share: jax.Array) -> jax.Array:
        def halve(count: Index, place: jax.Array) -> jax.Array:
            trial = place + (80 - least) / 2 * jnp.exp2(-jnp.asarray(count, place.dtype))
            return jnp.where((link(trial) - lo) / height < share, trial, place)

        return inner(lax.fori_loop(0, 26, halve, least))

    first, third = jax.vmap(crossing)(jnp.array([0.25, 0.75], one.dtype))
    centre, width = (first + third) / 2, (third - first) / (2 * math.log(3))
    flat = bounded & (width < 1e-4 * jnp.abs(centre) + 2.0**-45 * spread)
    width = jnp.where(flat, jnp.maximum(_STEP_WIDTH * spread, 1e-4 * jnp.abs(centre)), width)
    middle = jnp.nan_to_num(parts.inner)
    rise = 2 * (parts.link(middle + spread) - parts.link(middle - spread))
    plain = Sigmoid(middle, spread * one, jnp.nan_to_num(rise, posinf=0, neginf=0))
    found = Sigmoid(centre, width, height)
    return jax.tree.map(lambda a, b: jnp.where(bounded, a, b), found, plain), bounded, flat


def _scaled(point: Point, factors: jax.Array) -> Point:
    return tuple(factor * part for factor, part in zip(factors, point, strict=True))
