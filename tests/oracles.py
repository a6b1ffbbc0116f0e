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


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def digits():
    table = np.loadtxt(ROOT / "configs" / "digits.csv", delimiter=",", skiprows=1)
    return table[:, :-1], table[:, -1].astype(int)


def assert_covers(found, truth, sigmas=4.5):
    assert abs(found.value - truth) <= sigmas * found.stderr + 1e-9 * abs(truth), (found, truth)
