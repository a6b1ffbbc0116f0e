"""Small random networks from every rule, and a search that shares no code with the bound."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import jaxrc
from jaxrc.sets import Around, Ball, Box, Frozen, RowBall, Simplex, SpectralBall
from tests.oracles import all_signs

ROWS = 6


def convolution(h, new, stride=1, groups=1, **options):
    kernel, axes = new(2, h.shape[2] // groups, 2), ("NWC", "WIO", "NWC")
    padding = [(1, 1)]
    return lax.conv_general_dilated(
        h, kernel, [stride], padding, None, None, axes, groups, **options
    )


def pooled(h, start, join):
    return lax.reduce_window(h, start, join, (1, 2, 1), (1, 1, 1), ((0, 0), (0, 1), (0, 0)))


def dense(h, new, **options):
    return h @ new(h.shape[2], 2, **options)


# Each takes values of shape (rows, positions, channels), and a source of parameters.
OPERATIONS = {
    "relu": lambda h, new: jax.nn.relu(h),
    "convolution": convolution,
    "max pooling": lambda h, new: pooled(h, -jnp.inf, lax.max),
    "bias": lambda h, new: h + new(h.shape[2]),
    "tanh": lambda h, new: jnp.tanh(h),
    "skip": lambda h, new: h + jax.nn.relu(h @ new(h.shape[2], h.shape[2])),
    "scale": lambda h, new: h * new(h.shape[2]),
    "sigmoid": lambda h, new: jax.nn.sigmoid(h),
    "frozen layer": lambda h, new: dense(h, new, frozen=True) - new(2, frozen=True),
    "average pooling": lambda h, new: pooled(h, 0.0, lax.add) / 2,
    "side by side": lambda h, new: jnp.concatenate([h, jnp.abs(dense(h, new))], 2),
    "gelu": lambda h, new: jax.nn.gelu(h),
    "padding": lambda h, new: jnp.pad(h, ((0, 0), (1, 0), (0, 0)), constant_values=0.5),
    "leaky relu": lambda h, new: jax.nn.leaky_relu(h, -0.3),
    "mixed positions": lambda h, new: dense(h.swapaxes(1, 2), new),
    "sum of channels": lambda h, new: h.sum(2, keepdims=True),
    "copies": lambda h, new: jnp.tile(h[:, ::-1, :1], (1, 1, 3)),
    "lesser": lambda h, new: jnp.minimum(h, h[:, ::-1, ::-1] / 2),
    "grouped convolution": lambda h, new: convolution(dense(h, new), new, 2, 2),
    "largest of all": lambda h, new: h.max((1, 2), keepdims=True),
    "softplus": lambda h, new: jax.nn.softplus(3 * h),
    "batch of matrices": lambda h, new: jnp.einsum("npc,pcd->npd", h, new(*h.shape[1:], 2)),
    "normalisation": lambda h, new: (h - new(h.shape[2], frozen=True)) / np.float32(0.7),
    "zero padding": lambda h, new: jax.nn.silu(jnp.pad(h, ((0, 0), (0, 0), (0, 1)))) + 1,
}
DATA = (
    lambda rng: np.ones((ROWS, 2, 2)),
    lambda rng: rng.standard_normal((ROWS, 2, 2)),
    lambda rng: np.eye(ROWS, 4).reshape(ROWS, 2, 2) - 0.1,
    lambda rng: np.sign(rng.standard_normal((ROWS, 2, 1))) * np.ones(2) / 8,
    lambda rng: rng.standard_cauchy((ROWS, 2, 2)) * rng.integers(0, 2, (ROWS, 1, 1)),
)
SETS = (
    *[Ball] * 3,
    SpectralBall,
    Simplex,
    lambda r: Ball(r, 1),
    lambda r: Ball(r, np.inf),
    lambda r: RowBall(r, 1, 0),
    RowBall,
    lambda r: Box(-r / 2, r),
)


def random_network(seed):
    """A class and its data. Eight seeds in a row use every operation."""
    rng, made = np.random.default_rng(seed), []
    order = np.random.default_rng(seed // 8).permutation(list(OPERATIONS))
    names = list(OPERATIONS if seed < 8 else order)[seed % 8 * 3 :][:3]
    x, outputs = np.float32(DATA[seed % len(DATA)](rng)), 1 + (seed % 4 == 3)

    def apply(new, x):
        h = dense(x, new) + (x if seed % 3 == 2 else 0)
        for name in names:
            h = OPERATIONS[name](h, new)
        scores = h.reshape(len(x), -1) @ new(h[0].size, outputs)
        return jax.nn.sigmoid(scores + 1) if seed % 7 == 6 else scores

    def make(*shape, frozen=False):
        each = SETS[rng.integers(len(SETS) if seed % 2 else 4)](rng.uniform(0.5, 2))
        made.append((np.float32(rng.standard_normal(shape)), Frozen() if frozen else each))
        return made[-1][0]

    def scores(params, x):
        given = iter(params)
        return apply(lambda *shape, **_: next(given), x)

    jax.eval_shape(lambda x: apply(make, x), x)
    params, sets = map(list, zip(*made, strict=True))
    constraint = Around(params, sets) if seed % 4 == 1 else sets
    return jaxrc.Parametric(scores, lambda key: params, constraint), x[: ROWS // outputs], outputs


def search(cls, x, outputs):
    """The best sums found at every sign vector; and each example's least and greatest score."""
    units = np.eye(ROWS).reshape(-1, len(x), outputs)
    signs = np.float32([*all_signs(ROWS).reshape(-1, len(x), outputs), *-units, *units])
    given = cls.init(None)

    def climb(signs, starts):
        def step(params, size):
            params = jaxrc.sets.project(cls.constraint, params)
            value, grads = jax.value_and_grad(lambda w: jnp.sum(signs * cls.apply(w, x)))(params)
            free = jaxrc.sets.Layout.of(cls.constraint, given)
            moves = [size * g / (jnp.linalg.norm(g) + 1e-20) for g in free.of_changes.gather(grads)]
            return free.scatter(
                jax.tree.map(jnp.add, list(free.gather(params)), moves), given
            ), value

        free = jaxrc.sets.Layout.of(cls.constraint, given)
        return lax.scan(step, free.scatter(starts, given), np.float32(np.geomspace(4, 0.05, 30)))[
            1
        ].max()

    rng = np.random.default_rng(0)
    shapes = [w.shape for w in jaxrc.sets.Layout.of(cls.constraint, given).gather(given)]
    starts = [rng.standard_normal((6, *shape), np.float32) for shape in shapes]
    found = np.asarray(jax.jit(jax.vmap(jax.vmap(climb, (None, 0)), (0, None)))(signs, starts)).max(
        1
    )
    below, above = found[2**ROWS :].reshape(2, len(x), outputs).max(2)
    return found[: 2**ROWS], -below, above
