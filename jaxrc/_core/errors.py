"""The errors that refusals raise."""


class InputError(ValueError):
    """Input that jaxrc refuses. The message names the cause and, where it can, the remedy."""


class NoProofError(InputError):
    """The input is sound, but no upper bound is proved for it. The message says what is missing."""
