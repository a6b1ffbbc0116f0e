"""Gradient ascent over a product of sets. It knows nothing of classes, or how signs are drawn."""

from jaxrc._ascent.fit import Fit
from jaxrc._ascent.model import Effort, Model, Point, reflect
from jaxrc._ascent.rows import Footprint, all_scores, correlation, with_gradient
from jaxrc._ascent.search import Ascent, Found, Search
from jaxrc._ascent.step import support_steps
from jaxrc._ascent.windows import as_products

__all__ = [
    "Ascent",
    "Effort",
    "Fit",
    "Footprint",
    "Found",
    "Model",
    "Point",
    "Search",
    "all_scores",
    "as_products",
    "correlation",
    "reflect",
    "support_steps",
    "with_gradient",
]
