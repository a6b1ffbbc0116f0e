"""The jobs whose checkpoints are stored beside this file. Neither may change."""

import types

import jax.numpy as jnp
import numpy as np
import optax

import jaxrc
from jaxrc import Finite, Kernel, Linear, compose, contract, losses

X = (np.arange(400.0).reshape(100, 4) * 0.37 % 7 - 3) * np.where(np.arange(100) < 20, 0.01, 1)[
    :, None
]
Y = np.where(np.arange(100) % 3, 1, -1)
STATE = types.SimpleNamespace(gamma=0.5)


def kernel(a, b):
    return jnp.exp(-STATE.gamma * jnp.sum((a - b) ** 2))


def apply(w, x):
    return x @ w * STATE.gamma


def init(key):
    return jnp.zeros(4)


def stream():
    return jaxrc.Stream(np.array_split(X, 5), len(X))


QUICK = jaxrc.Ascent(4, 1)
JOBS = {
    "finite": (Finite(), X, {"draws": 8192}),
    "streamed": (Linear(2.0), stream(), {"draws": 8192}),
    "intercept": (Linear(intercept=1.0), stream(), {"draws": 8192}),
    "fitted-control": (Linear(norm=1), X, {"draws": 2001, "signs": "iid"}),
    "contracted": (contract(losses.ramp(0.5), Linear()), X, {"draws": 8192}),
    "own-kernel": (Kernel(kernel), X, {"draws": 8192}),
    "mlp": (jaxrc.MLP(2, ascent=QUICK), X, {"draws": 16}),
    "composed": (compose(losses.logistic(), Linear()), np.float32(X[:31]), {"draws": 4}),
    "black-box": (jaxrc.Parametric(apply, init, jaxrc.sets.Ball(), QUICK), X, {"draws": 16}),
}
# Around Linear(weights=Box(0, 1)), in format 2 before it held a digest of the sets.
PLACED = {
    "symmetrized-box": (jaxrc.symmetrize, {"draws": 8192}),
    "symmetrized-box-iid": (jaxrc.symmetrize, {"draws": 2001, "signs": "iid"}),
    "contracted-box": (lambda cls: contract(losses.squared(), cls), {"draws": 512}),
}


def run(name, path, x=None, **changes):
    cls, own, options = JOBS[name]
    x = own if x is None else x
    return jaxrc.run(cls, x, Y[: x.shape[0]], key=3, checkpoint=path, **options | changes)


def every_built_in():
    """A class for each set, loss and transform of format 1, whose digests that format holds."""
    sets = jaxrc.sets
    plain = "squared absolute huber margin hinge logistic exponential ramp constant".split()  # noqa: SIM905
    made = [
        getattr(losses, name)() for name in (*plain, "softmax_cross_entropy", "multiclass_margin")
    ]
    made += [
        losses.clip(0, 1) @ losses.scale(2),
        jaxrc.Loss(jnp.tanh),
        jaxrc.Loss(optax.losses.hinge_loss),
    ]
    shapes = (sets.Box(0, [1, 2]), sets.Simplex(), sets.SpectralBall(), sets.RowBall(2.0, 1))
    return [
        *(contract(loss, Finite(), (0, 1)) for loss in made),
        *(Linear(weights=each, outputs=2) for each in shapes),
        jaxrc.symmetrize(compose(losses.hinge(), Kernel("poly", gamma=2.0))),
        jaxrc.MLP((2, 3), norm="spectral", activation="tanh", bias=1.0).upper(),
        jaxrc.Parametric(apply, init, [sets.PerLeaf(sets.Ball()), sets.Frozen()]),
    ]
