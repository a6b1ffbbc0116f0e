"""A bound on the error rate of a classifier, from the million points that it was fitted on."""

import numpy as np

import jaxrc


def draw(rng: np.random.Generator, n: int) -> tuple[np.ndarray, np.ndarray]:
    """Two Gaussian classes in 20 dimensions. The best possible error rate is 2.3%."""
    y = rng.choice([-1, 1], n)
    return rng.standard_normal((n, 20), np.float32) + np.float32(2 / 20**0.5 * y[:, None]), y


rng = np.random.default_rng(0)
x, y = draw(rng, 1_000_000)
weights = np.linalg.solve(x.T @ x, x.T @ y)  # least squares
found = jaxrc.certify_margin(jaxrc.fitted.LinearModel(weights), x, y)
print(found)

fresh_x, fresh_y = draw(rng, 200_000)
fresh_error = np.mean(fresh_y * (fresh_x @ weights) <= 0)
print(f"Error on fresh examples: {fresh_error:.4f}")
