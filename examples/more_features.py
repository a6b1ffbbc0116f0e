"""B R / √n has no dimension in it, and still grows as features are added, because R does."""

import numpy as np

import jaxrc

x = np.random.default_rng(0).standard_normal((500, 256))
found = jaxrc.sweep(jaxrc.Linear(radius=1.0), x, over="dimension", values=[4, 32, 256], key=0)

for columns, estimate, bounds in zip(found.values, found.estimates, found.bounds, strict=True):
    print(f"{columns:4} features: complexity {estimate.plus_minus}, BR/√n {bounds['max_norm']:.4f}")
