"""A kernel's critical radius falls faster than its complexity, which falls as 1/√n."""

import numpy as np

import jaxrc

x = np.random.default_rng(0).uniform(size=(256, 1))
cls, sizes = jaxrc.Kernel("rbf", gamma=10.0), [32, 256]

complexities = [jaxrc.estimate(cls, x[:n], key=0, draws=1024).value for n in sizes]
radii = [jaxrc.critical_radius(cls, x[:n], key=0, draws=1024).value for n in sizes]

slopes = {}
for name, values in [("complexity", complexities), ("critical radius", radii)]:
    slopes[name] = np.polyfit(np.log(sizes), np.log(values), 1)[0]
    shown = ", ".join(f"{value:.4f} at n = {n}" for n, value in zip(sizes, values, strict=True))
    print(f"{name:16} {shown}: it falls as n^{slopes[name]:.2f}")
