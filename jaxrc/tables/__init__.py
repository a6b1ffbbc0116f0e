"""The table reader behind every command. Importing this package loads no NumPy, Polars or JAX."""

__lazy_modules__ = ["jaxrc.tables._raw", "jaxrc.tables.read"]

from jaxrc.tables._raw import TableStream
from jaxrc.tables.options import TableOptions
from jaxrc.tables.read import Table, read_table, stream_table

__all__ = ["Table", "TableOptions", "TableStream", "read_table", "stream_table"]
