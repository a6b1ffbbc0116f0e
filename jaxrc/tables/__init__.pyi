from ._raw import TableStream as TableStream
from .options import TableOptions as TableOptions
from .read import Table as Table
from .read import read_table as read_table
from .read import stream_table as stream_table
