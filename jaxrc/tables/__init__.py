"""The table reader behind every command. Importing this package loads no NumPy, DuckDB or JAX."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from jaxrc.tables.options import TableOptions

if TYPE_CHECKING:
    from jaxrc.tables.read import Table, TableStream, read_table, stream_table

__all__ = ["Table", "TableOptions", "TableStream", "read_table", "stream_table"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("jaxrc.tables.read"), name)
