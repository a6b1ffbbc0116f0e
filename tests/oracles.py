"""Independent answers: float64 NumPy and brute force."""

import itertools
from pathlib import Path

import numpy as np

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
