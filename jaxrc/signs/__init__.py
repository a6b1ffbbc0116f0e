"""Blocks of signs as operators: they multiply a table without being spelled out."""

from jaxrc.signs._exhaustive import Exhaustive
from jaxrc.signs._given import Given
from jaxrc.signs._hadamard import Hadamard
from jaxrc.signs._independent import Independent
from jaxrc.signs._operator import Gram, Signs
from jaxrc.signs._plan import MAX_BLOCK, MAX_BLOCKS, MIN_BLOCKS, SCHEMES, Plan, Scheme, choose_plan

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
