"""How well trees of growing depth fit random labels. It needs scikit-learn."""

import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.tree import DecisionTreeClassifier

import jaxrc

x = np.asarray(load_breast_cancer().data)[:300, :10]

# A tree of depth 1 is a stump, so this shows how much its greedy training leaves unfound.
stumps = jaxrc.estimate(jaxrc.Stumps(), x, key=0, draws=64)
print(f"all stumps  {stumps}")

trees = {}
for depth in (1, 2, 4, 8, None):
    learner = jaxrc.Learner(DecisionTreeClassifier(max_depth=depth))
    trees[depth] = jaxrc.estimate(learner, x, key=0, draws=64)
    print(f"depth {depth or 'any':<6}{trees[depth]}")
