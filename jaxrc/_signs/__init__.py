"""Blocks of signs as operators: they multiply a table without being spelled out."""

from jaxrc._signs.exhaustive import Exhaustive
from jaxrc._signs.given import Given
from jaxrc._signs.hadamard import Hadamard
from jaxrc._signs.independent import Independent
from jaxrc._signs.operator import Gram, Signs
from jaxrc._signs.plan import MAX_BLOCK, MAX_BLOCKS, MIN_BLOCKS, SCHEMES, Plan, Scheme, choose_plan

__all__ = [
    "MAX_BLOCK",
    "MAX_BLOCKS",
    "MIN_BLOCKS",
    "SCHEMES",
    "Exhaustive",
    "Given",
    "Gram",
    "Hadamard",
    "Independent",
    "Plan",
    "Scheme",
    "Signs",
    "choose_plan",
]
