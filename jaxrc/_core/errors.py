"""The errors that refusals and interruptions raise."""

from typing import Any


class InputError(ValueError):
    """Input that jaxrc refuses. The message names the cause and, where it can, the remedy.

    Example:
        >>> try:
        ...     jaxrc.Linear(radius=-1.0)
        ... except jaxrc.InputError as error:
        ...     print(error)
        radius must be finite and not negative, got -1
    """


class NoProofError(InputError):
    """The input is sound, but no upper bound is proved for it. The message says what is missing."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during `run` or `sweep`. `estimate` is their result so far, or None if there is none.

    Example:
        >>> x = np.random.default_rng(0).standard_normal((32, 2))
        >>> try:
        ...     found = jaxrc.run(jaxrc.Finite(), x, key=0, rtol=0.01)
        ... except jaxrc.Interrupted as stop:
        ...     found = stop.estimate
    """

    def __init__(self, estimate: Any) -> None:
        super().__init__(estimate)
        self.estimate = estimate
