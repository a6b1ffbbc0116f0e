"""Lipschitz constants: proved by interval arithmetic, and sampled by secants."""

from jaxrc._lipschitz.constants import Constants, Lipschitz, lipschitz

__all__ = ["Constants", "Lipschitz", "lipschitz"]
