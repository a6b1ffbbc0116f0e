"""When a run has done enough."""

import dataclasses
import math

from jaxrc._core.checks import number
from jaxrc._core.errors import InputError
from jaxrc._core.numerics import ceil_div
from jaxrc._core.results import Estimate
from jaxrc._signs import MIN_BLOCKS

_GROWTH = 1.25


@dataclasses.dataclass(frozen=True)
class Stopping:
    """Targets for the standard error, and a limit on time. The first one met ends the run."""

    rtol: float | None = None
    atol: float | None = None
    seconds: float | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and not 0 < number(name, value) < math.inf:
                raise InputError(f"{name} must be positive and finite, got {value!r}")

    @property
    def has_target(self) -> bool:
        """Whether the run stops on its error."""
        return self.rtol is not None or self.atol is not None

    @property
    def open_ended(self) -> bool:
        """Whether something other than a number of draws can end the run."""
        return self.has_target or self.seconds is not None

    def target(self, found: Estimate) -> float:
        """The standard error to reach."""
        return max(self.atol or 0.0, (self.rtol or 0.0) * abs(float(found.value)))

    def reached(self, found: Estimate) -> bool:
        """Whether the error is on target, or so near the floor for rounding that it cannot be."""
        limit = max(self.target(found), 1.5 * float(found.rounding))
        return self.has_target and float(found.stderr) <= limit


def next_look(done: int, first: int) -> int:
    """The next number of blocks at which the error is compared with its target.

    Looking after every block would favour stopping where the error bar is too narrow by chance.
    The looks are fixed in advance, so they are also the same on any number of devices.
    """
    look = max(first, 2 * MIN_BLOCKS)
    while look <= done:
        look = MIN_BLOCKS * ceil_div(int(look * _GROWTH), MIN_BLOCKS)
    return look
