"""How much of a backtest's Sharpe ratios the search among strategies could explain."""

from jaxrc._haircut.compute import haircut
from jaxrc._haircut.result import Haircut

__all__ = ["Haircut", "haircut"]
