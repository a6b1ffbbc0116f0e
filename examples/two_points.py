"""Two points on a line, and what Jensen's inequality gives away on them.

With x = (1, 1) and |w| ≤ 1, the supremum is |σ₁ + σ₂| / 2. It is 1 for half of the signs and 0 for
the rest. Jensen replaces the mean of that by its root mean square.
"""

import jaxrc

x = [[1.0], [1.0]]
exact = jaxrc.estimate(jaxrc.Linear(radius=1.0), x, key=0)
jensen = jaxrc.bounds.jensen(x, radius=1.0)
suprema = jaxrc.suprema(jaxrc.Linear(radius=1.0), x, [[1, 1], [1, -1], [-1, 1], [-1, -1]])

print(f"the four suprema: {suprema}")
print(f"their mean:       {exact}")
print(f"Jensen's bound:   {jensen:.4f}, which is {jensen - exact.value:.4f} too high")
