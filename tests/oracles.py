"""Independent answers: float64 NumPy and brute force."""

import itertools
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from jaxrc._core.keys import key_words
from jaxrc._signs import Plan

ROOT = Path(__file__).parent.parent


def all_signs(n):
    return np.array(list(itertools.product((1.0, -1.0), repeat=n)))


def enumerated(supremum, n):
    """The complexity, where `supremum` maps all sign vectors to their unnormalised suprema."""
    return supremum(all_signs(n)).mean() / n


def finite_complexity(table):
    return enumerated(lambda signs: (signs @ table).max(1), len(table))


def stump_table(x):
    """The values of every stump, one to a column. The last threshold gives the constants."""
    above = np.hstack([column[:, None] > np.unique(column) for column in x.T])
    return np.hstack([2.0 * above - 1, 1 - 2.0 * above])


class BestStump:
    """A classifier that tries every stump, so that a Learner of it misses nothing."""

    def fit(self, x, y, sample_weight=1.0):
        cuts = [(j, t, s) for j in range(x.shape[1]) for t in x[:, j] for s in (1, -1)]
        gains = [np.sum(((x[:, j] > t) == y) * sample_weight * s) for j, t, s in cuts]
        totals = [0 if s > 0 else np.sum(sample_weight * np.ones(len(y))) for _, _, s in cuts]
        self.cut = cuts[np.argmax(np.add(gains, totals))]

    def predict(self, x):
        j, t, s = self.cut
        return (x[:, j] > t) == (s > 0)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def digits():
    table = np.loadtxt(ROOT / "configs" / "digits.csv", delimiter=",", skiprows=1)
    return table[:, :-1], table[:, -1].astype(int)


def assert_covers(found, truth, sigmas=4.5):
    assert abs(found.value - truth) <= sigmas * found.stderr + 1e-9 * abs(truth), (found, truth)


PARAMS = {
    name: np.float32(normal(*shape, seed=seed))
    for seed, (name, shape) in enumerate({"b": (4,), "v": (4, 2), "w": (3, 4)}.items())
}


def network(params, x):
    return jnp.tanh(x @ params["w"] + params["b"][None]) @ params["v"]


def jacobian(params, x):
    """That of `network`, by hand. Each array has axes for the rows and the outputs first."""
    (b, v, w), x = (np.float64(params[name]) for name in "bvw"), np.float64(x)
    hidden = np.tanh(x @ w + b)
    slopes = (1 - hidden**2)[:, None] * v.T
    by_v = np.einsum("ih,kl->ikhl", hidden, np.eye(2))
    return {"b": slopes, "v": by_v, "w": np.einsum("id,ikh->ikdh", x, slopes)}


def tangent_parts(params, x, signs):
    """Each array's part of the suprema of `Tangent(network, params)`."""
    return {
        name: np.linalg.norm(np.float64(params[name]))
        * np.linalg.norm(np.tensordot(signs, part, 2).reshape(len(signs), -1), axis=1)
        / len(x)
        for name, part in jacobian(params, x).items()
    }


def drawn_parts(params, x, kept, draws):
    """The means of `tangent_parts` on the `kept` rows, over the independent signs of key 7."""
    signs = Plan("iid", len(x), 2).signs(key_words(7), 0, draws)
    spelled = np.reshape(jax.jit(lambda signs: signs.spell())(signs), (draws, 2, -1)).swapaxes(1, 2)
    return {name: p.mean() for name, p in tangent_parts(params, x[kept], spelled[:, kept]).items()}
