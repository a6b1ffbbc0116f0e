"""Blocks of signs as operators: they multiply a table without being spelled out."""

from jaxrc._signs.given import Given
from jaxrc._signs.operator import Signs
from jaxrc._signs.plan import (
    MAX_BLOCK,
    MAX_BLOCKS,
    MIN_BLOCKS,
    RADEMACHER,
    Plan,
    Scheme,
    choose_plan,
)

__all__ = [
    "MAX_BLOCK",
    "MAX_BLOCKS",
    "MIN_BLOCKS",
    "RADEMACHER",
    "Given",
    "Plan",
    "Scheme",
    "Signs",
    "choose_plan",
]
