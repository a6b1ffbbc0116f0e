"""The data of the training examples: digits, with 40% of the training labels drawn at random."""

from pathlib import Path

import numpy as np

_table = np.loadtxt(
    Path(__file__).parent.parent / "configs" / "digits.csv", "f", delimiter=",", skiprows=1
)
_rng = np.random.default_rng(0)
_rng.shuffle(_table)
x, test_x = np.split(_table[:, :-1], [600])
y, test_y = np.split(_table[:, -1].astype(int), [600])
y = np.where(_rng.random(600) < 0.4, _rng.integers(10, size=600), y)
