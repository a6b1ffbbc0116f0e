"""Closed convex sets of weights. Each knows its support function, support point and projection."""

from jaxrc.sets._ball import Ball
from jaxrc.sets._base import Set
from jaxrc.sets._box import Box
from jaxrc.sets._matrix import RowBall, SpectralBall
from jaxrc.sets._simplex import Simplex
from jaxrc.sets._tree import Around, Frozen, Layout, PerLeaf, project

__all__ = [
    "Around",
    "Ball",
    "Box",
    "Frozen",
    "Layout",
    "PerLeaf",
    "RowBall",
    "Set",
    "Simplex",
    "SpectralBall",
    "project",
]
