"""A batch on four devices. JAX fixes their number when it starts, so test_training.py runs this."""

import jax
import numpy as np

from jaxrc import training
from tests.oracles import PARAMS, drawn_parts, network, normal

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 4)
X, KEPT = np.float32(normal(16, 3)), np.arange(16) < 13
MESH = jax.make_mesh((4,), ("d",))  # with explicit axes, which the calls turn into automatic ones


def both(params, x, mask=None):
    scores, penalty = training.scores_and_penalty(network, params, x, key=7, mask=mask)
    found = training.tangent_monitor(network, params, x, key=7, draws=1, mask=mask)
    return (scores * x[:, :2]).sum() + penalty, jax.numpy.stack([penalty, found.value])


def exact(x, kept):
    return [sum(drawn_parts(PARAMS, x, kept, 1).values())] * 2


with jax.set_mesh(MESH):
    batch = jax.device_put((X, KEPT), jax.P("d"))
    slopes, whole = jax.jit(jax.grad(both, has_aux=True))(PARAMS, *batch)
    spread = {"in_specs": (jax.P(), jax.P("d")), "out_specs": jax.P("d")}
    each = jax.jit(jax.shard_map(lambda *given: both(*given)[1], **spread))(PARAMS, batch[0])

assert np.isfinite(slopes["w"]).all()
np.testing.assert_allclose(whole, exact(X, KEPT), rtol=1e-5)
np.testing.assert_allclose(each, np.hstack([exact(x, KEPT[:4]) for x in np.split(X, 4)]), rtol=1e-5)
