"""Which signs a job uses. The choice depends on the class, the shape and the draws alone."""

import dataclasses
from typing import Literal, get_args

from jaxrc._core.checks import count, one_of
from jaxrc._core.errors import InputError
from jaxrc._core.keys import Words
from jaxrc._core.numerics import ceil_div, ceil_pow2, floor_pow2
from jaxrc._core.types import Array, Index
from jaxrc._signs.exhaustive import Exhaustive
from jaxrc._signs.hadamard import Hadamard
from jaxrc._signs.independent import Independent
from jaxrc._signs.law import RADEMACHER, Law
from jaxrc._signs.operator import Signs
from jaxrc._signs.shared import Shared

type Scheme = Literal["auto", "hadamard", "iid", "exhaustive"]
SCHEMES: tuple[Scheme, ...] = get_args(Scheme.__value__)

MIN_BLOCKS = 32  # fewer blocks would give an unreliable error bar
MAX_BLOCK = 2**15  # draws in a Hadamard block
MAX_BLOCKS = 2_000_000_000  # indices are int32
MAX_SIGNS = 2_000_000_000
MAX_OUTPUTS = 32_768
MAX_ENUMERATED = 30


@dataclasses.dataclass(frozen=True)
class Plan:
    """A scheme with its block size, for draws of `rows` × `outputs` signs.

    Each `group_rows` consecutive rows share their signs.
    """

    scheme: Scheme
    rows: int
    outputs: int
    size: int = 1
    group_rows: int = 1
    law: Law = RADEMACHER

    @property
    def exact(self) -> bool:
        """Whether its blocks are all the sign vectors, so that only the whole is of use."""
        return self.scheme == "exhaustive"

    def signs(self, key: Words, first: Index, blocks: int, factors: Array | None = None) -> Signs:
        """The operator for `blocks` blocks, from block `first` on."""
        common = (first, factors, self.rows, self.outputs, blocks)
        if self.group_rows > 1:
            groups = dataclasses.replace(
                self, rows=ceil_div(self.rows, self.group_rows), group_rows=1
            )
            return Shared(*common, groups.signs(key, first, blocks), self.group_rows, law=self.law)
        if self.exact:
            return Exhaustive(*common)
        if self.size == 1:
            return Independent(*common, key, law=self.law)
        return Hadamard(*common, key, self.size, law=self.law)

    def draws(self, blocks: int) -> int:
        """The sign vectors that `blocks` blocks stand for."""
        return blocks * (2 if self.exact else self.size)


def choose_plan(
    scheme: Scheme,
    rows: int,
    outputs: int,
    draws: int | None,
    *,
    usual: int,
    largest_block: int,
    block_rows: int = 1,
    law: Law = RADEMACHER,
) -> tuple[Plan, int]:
    """The plan for a request, and its number of blocks.

    `usual` is the class's default number of draws. `largest_block` is the largest Hadamard block
    that helps it: 1 if each draw has to be spelled out anyway.
    """
    one_of("signs", scheme, SCHEMES)
    draws = usual if draws is None else count("draws", draws)
    if (block_rows := count("block_rows", block_rows)) > rows:
        raise InputError(f"block_rows cannot exceed the {rows:,} rows, got {block_rows:,}")
    groups = ceil_div(rows, block_rows)
    signs = groups * outputs
    if outputs > MAX_OUTPUTS:
        raise InputError(f"a class is limited to {MAX_OUTPUTS:,} outputs, got {outputs:,}")
    if signs > MAX_SIGNS:
        raise InputError(f"a draw would need {signs:,} signs; the limit is {MAX_SIGNS:,}")
    if scheme == "auto":
        cheap = signs <= MAX_ENUMERATED and 2 ** (signs - 1) <= max(draws, 4 * usual)
        cheap &= law == RADEMACHER
        scheme = "exhaustive" if cheap else "hadamard" if largest_block > 1 else "iid"
    if scheme == "exhaustive":
        if law != RADEMACHER:
            raise InputError(f"only signs can be enumerated: use 'auto' with law={law.name!r}")
        if signs > MAX_ENUMERATED:
            raise InputError(
                f"exhaustive enumeration is limited to {MAX_ENUMERATED} signs a draw, and this "
                f"sample needs {signs:,}; use 'auto' signs instead"
            )
        return Plan(scheme, rows, outputs, 1, block_rows), 2 ** (signs - 1)
    size = 1
    if scheme == "hadamard":
        size = min(ceil_pow2(groups), floor_pow2(draws / MIN_BLOCKS), max(largest_block, 32))
    blocks = ceil_div(draws, size)
    if blocks > MAX_BLOCKS:
        raise InputError(f"draws is limited to {MAX_BLOCKS * size:,} here, got {draws:,}")
    return Plan(scheme, rows, outputs, size, block_rows, law), blocks
