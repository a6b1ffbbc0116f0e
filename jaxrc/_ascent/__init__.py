"""Gradient ascent over a product of sets. It knows nothing of signs or classes."""

from jaxrc._ascent.model import Model, Point, reflect
from jaxrc._ascent.search import Ascent, Found, Search
from jaxrc._ascent.step import support_steps

__all__ = ["Ascent", "Found", "Model", "Point", "Search", "reflect", "support_steps"]
