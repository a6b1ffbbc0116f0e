"""Seeing that a class is built around given weights, which may have been fitted on the sample."""

from collections.abc import Iterator

import jax
import numpy as np

from jaxrc._core.tracing import is_traced
from jaxrc.classes._networks.parametric import Parametric
from jaxrc.classes.base import FunctionClass
from jaxrc.sets import Box, Layout


def given_parameters(cls: FunctionClass) -> str | None:
    """In words, whatever in `cls` needs the caller's word that the sample did not choose it."""
    boxed = "the box of weights" if any(map(_placed, _boxes(cls))) else None
    return " and ".join(filter(None, [cls.built_around, boxed])) or None


def _boxes(cls: FunctionClass) -> Iterator[Box]:
    for node in jax.tree.leaves(cls, lambda node: isinstance(node, Box | Parametric)):
        sets = [node]
        if isinstance(node, Parametric):  # its constraint may be a function of the parameters
            sets = list(Layout.of(node.constraint, node.init(jax.random.key(0))).sets)
        yield from (each for each in sets if isinstance(each, Box) and not is_traced(each))


def _placed(box: Box) -> bool:
    """Whether it says more than a radius does: it tells weights apart, or leaves out 0."""
    return bool(np.ptp(box.lo) or np.ptp(box.hi) or box.lo.max() > 0 or box.hi.min() < 0)
