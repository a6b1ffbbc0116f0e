"""Monte Carlo estimates of Rademacher complexity in JAX.

Names load on first use, so that `jaxrc --help` does not wait for JAX. `__init__.pyi` lists them.
"""

import lazy_loader

__version__ = "0.1.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
