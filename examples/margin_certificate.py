"""Two bounds on the error rate of a scikit-learn model: with no rows held out, and with some."""

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import jaxrc


def draw(rng: np.random.Generator, n: int) -> tuple[np.ndarray, np.ndarray]:
    """Two Gaussian classes in 20 columns of unlike units. The best possible error rate is 2.3%."""
    sign = rng.choice([-1, 1], n)
    x = rng.standard_normal((n, 20)) + 2 / 20**0.5 * sign[:, None]
    return x * np.geomspace(0.1, 1000, 20), np.where(sign > 0, "pass", "fail")


rng = np.random.default_rng(0)
x, y = draw(rng, 100_000)
model = make_pipeline(StandardScaler(), LogisticRegression()).fit(x, y)
found = jaxrc.certify_margin(model, x, y)
print(found)

fresh_x, fresh_y = draw(rng, 30_000)
wrong = model.predict(fresh_x) != fresh_y
held_out = jaxrc.certify_models(wrong, key=0, loss_range=(0, 1), loss_type="binary")
print(held_out)
