"""The table reader behind every command. Importing this package loads no NumPy, Polars or JAX."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
