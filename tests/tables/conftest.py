import re
import shlex

import msgspec
import pytest

from jaxrc.tables import TableOptions, read_table


def _options(flags):
    """Options from flags as a shell would pass them."""
    fields = {}
    for word in shlex.split(flags):
        if word.startswith("--"):
            name, _, value = word[2:].partition("=")
            name = name.replace("-", "_")
            fields[name] = value or True
        else:
            fields[name] = word
    for name in {"columns", "drop_columns", "rows", "missing_codes"} & set(fields):
        fields[name] = fields[name].split(",")
    return msgspec.convert(fields, TableOptions, strict=False)


@pytest.fixture
def options():
    return _options


@pytest.fixture
def read(tmp_path):
    """Read some text with some flags."""

    def read(text, flags="", name="table.csv", y="any"):
        path = tmp_path / name
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_table(str(path), _options(flags), y)

    return read


@pytest.fixture
def follow(read):
    """Check that the text is refused with a message that offers `flags`, and read it with them."""

    def follow(text, cause, flags, given=""):
        with pytest.raises(ValueError, match=f"(?=.*{re.escape(cause)}).*{re.escape(flags)}"):
            read(text, given)
        return read(text, f"{given} {flags}")

    return follow
