"""Closed convex sets of weights. Each knows its support function, support point and projection."""

from jaxrc.sets._ball import Ball
from jaxrc.sets._base import Set
from jaxrc.sets._box import Box
from jaxrc.sets._simplex import Simplex

__all__ = ["Ball", "Box", "Set", "Simplex"]
