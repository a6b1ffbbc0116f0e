"""The errors that refusals raise."""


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
