"""The error that every refusal raises."""


class InputError(ValueError):
    """Input that jaxrc refuses. The message names the cause and, where it can, the remedy."""
