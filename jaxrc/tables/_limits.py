"""The sizes past which a file is refused. docs/tables.md states them."""

from jaxrc._core.errors import InputError

COLUMNS = 500_000
LINE_CHARACTERS = 2**24
PIPE_BYTES = 2**31
FOOTER_BYTES = 2**27  # a Parquet file's index takes many times as much in memory
UNPACKED_BYTES = 2**31
UNPACKED_RATIO = 64
CELL_BYTES = 16  # a cell is held twice

USE_NPY = "Save the numbers with numpy.save: an NPY file that is read whole has no limit."


def check(size: int, limit: int, what: str) -> None:
    """Refuse more than `limit` of `what`."""
    if size > limit:
        raise InputError(f"It has more than the limit of {limit:,} {what}. {USE_NPY}")


def check_unpacked(size: int, stored: int) -> None:
    """Refuse `stored` bytes that would take `size` bytes of memory."""
    check(size, max(UNPACKED_BYTES, UNPACKED_RATIO * stored), "bytes in memory, once unpacked")
