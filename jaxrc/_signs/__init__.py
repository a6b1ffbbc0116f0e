"""Blocks of signs as operators: they multiply a table without being spelled out."""

from jaxrc._signs.given import Given
from jaxrc._signs.law import GAUSSIAN, RADEMACHER, Law, LawName, law_named
from jaxrc._signs.operator import Signs
from jaxrc._signs.plan import (
    MAX_BLOCK,
    MAX_BLOCKS,
    MIN_BLOCKS,
    Plan,
    Scheme,
    choose_plan,
)

__all__ = [
    "GAUSSIAN",
    "MAX_BLOCK",
    "MAX_BLOCKS",
    "MIN_BLOCKS",
    "RADEMACHER",
    "Given",
    "Law",
    "LawName",
    "Plan",
    "Scheme",
    "Signs",
    "choose_plan",
    "law_named",
]
