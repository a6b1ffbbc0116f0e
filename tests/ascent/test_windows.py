import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxrc._ascent import as_products
from jaxrc._core.jaxprs import equations, rewritten

LAST, FIRST = ("NHWC", "HWIO", "NHWC"), ("NCHW", "OIHW", "NCHW")


def conv(strides, padding, numbers=LAST, **options):
    return functools.partial(
        lax.conv_general_dilated,
        window_strides=strides,
        padding=padding,
        dimension_numbers=numbers,
        **options,
    )


def pool(window, strides, padding, **options):
    return lambda x: lax.reduce_window(x, -np.inf, lax.max, window, strides, padding, **options)


def in_loops(x, kernels):
    block = jax.checkpoint(lambda x, kernel: (x + jax.nn.relu(conv((1, 1), "SAME")(x, kernel)), 0))
    return lax.cond(x.sum() < 1e9, lambda: lax.scan(block, x, kernels)[0], lambda: x)


CASES = {
    "uneven": (conv((2, 3), "SAME"), (2, 7, 8, 3), (3, 2, 3, 4)),
    "dilated": (
        conv((2, 1), [(2, -1), (0, 3)], FIRST, rhs_dilation=(3, 2)),
        (1, 2, 9, 6),
        (3, 2, 3, 2),
    ),
    "transposed": (conv((1, 1), [(1, 2), (2, 1)], lhs_dilation=(2, 3)), (1, 3, 4, 2), (3, 3, 2, 2)),
    "grouped": (conv((1, 2), "VALID", FIRST, feature_group_count=2), (1, 4, 5, 5), (6, 2, 2, 3)),
    "1-d": (conv((4,), "VALID", ("WCN", "OWI", "CNW")), (11, 2, 3), (5, 2, 2)),
    "3-d": (conv((1, 1, 2), "SAME", None), (1, 1, 3, 3, 4), (2, 1, 2, 2, 2)),
    "pool": (pool((1, 2, 2, 1), (1, 2, 2, 1), "VALID"), (2, 5, 4, 3)),
    "overlapping pool": (pool((1, 3, 3), (1, 2, 1), "SAME"), (2, 6, 5)),
    "in loops": (in_loops, (1, 4, 4, 2), (2, 3, 3, 2, 2)),
}


@pytest.mark.parametrize("name", CASES)
def test_products_give_the_values_and_gradients_of_the_windows(name):
    function, *shapes = CASES[name]
    rng = np.random.default_rng(0)
    given = [rng.standard_normal(shape, np.float32) for shape in shapes]
    program = rewritten(jax.make_jaxpr(function)(*given), as_products)
    left = {eqn.primitive.name for eqn in equations(program)}
    assert not left & {"conv_general_dilated", "reduce_window_max"}

    @jax.jit
    def both(*given):
        pairs = [
            jax.vjp(each, *given)
            for each in (function, lambda *a: jax.core.eval_jaxpr(program, (), *a)[0])
        ]
        return [(value, pullback(jnp.sin(pairs[0][0]))) for value, pullback in pairs]

    jax.tree.map(functools.partial(np.testing.assert_allclose, atol=1e-4), *both(*given))


def test_pooling_keeps_a_nan():
    program = rewritten(jax.make_jaxpr(pool((2,), (2,), "VALID"))(np.ones(4)), as_products)
    (found,) = jax.core.eval_jaxpr(program, (), jnp.array([np.nan, 1, 1, np.nan]))
    assert np.isnan(found).all()
