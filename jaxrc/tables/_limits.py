"""The sizes past which a file is refused. docs/tables.md states them."""

import os

from jaxrc._core.errors import InputError

COLUMNS = 500_000
PARQUET_COLUMNS = 250_000
LINE_CHARACTERS = 2**24
PIPE_BYTES = 2**31
FOOTER_BYTES = 2**27  # DuckDB takes about 15 times as much to hold a Parquet file's index
UNPACKED_BYTES = 2**31
UNPACKED_RATIO = 64

USE_NPY = "Save the numbers with numpy.save: an NPY file that is read whole has no limit."


def check_width(width: int, limit: int) -> None:
    """Refuse more than `limit` columns."""
    if width > limit:
        raise InputError(f"There are {width:,} columns, and the limit is {limit:,}. {USE_NPY}")


def check_unpacked(path: str, size: int, remedy: str = USE_NPY) -> None:
    """Refuse a small file that would take `size` bytes of memory."""
    if size > (limit := max(UNPACKED_BYTES, UNPACKED_RATIO * os.path.getsize(path))):
        raise InputError(
            f"This unpacks to more than {limit:,} bytes, the limit for a file of its size. {remedy}"
        )
