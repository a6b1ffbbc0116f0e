"""Runs the Python blocks of a page of the manual, and checks what they print.

    cd docs && python ../scripts/run_page.py tutorial.md

Files go to the working directory, so that command also redraws the tutorial's pictures. A block
that is followed by one marked `output` must print the same words and numbers, but for 1 in a last
digit. A percentage may be a point off, since training takes another path on another machine.
"""

import contextlib
import io
import re
import sys
from pathlib import Path

BLOCKS = re.compile(
    r"^```python\n(.*?)^```\n(?:\s*^```output\n(.*?)^```)?", re.DOTALL | re.MULTILINE
)
NUMBER = re.compile(r"(\d+\.\d+%?)")


def alike(printed: str, shown: str) -> bool:
    """Whether two texts agree, but for the least changes in their decimal numbers."""

    def close(a: str, b: str) -> bool:
        room = 1.0 if b.endswith("%") else 10.0 ** -len(b.partition(".")[2])
        return abs(float(a.rstrip("%")) - float(b.rstrip("%"))) <= 1.001 * room

    ours, theirs = NUMBER.split(printed), NUMBER.split(shown)
    return ours[::2] == theirs[::2] and all(map(close, ours[1::2], theirs[1::2]))


def run(page: Path) -> None:
    """Run the blocks in order, as one program."""
    names = {"__name__": "__main__"}
    for code, shown in BLOCKS.findall(page.read_text("utf-8")):
        with contextlib.redirect_stdout(io.StringIO()) as output:
            exec(compile(code, page.name, "exec"), names)
        print(output.getvalue(), end="")
        assert not shown or alike(output.getvalue(), shown), f"{page.name} shows instead:\n{shown}"


if __name__ == "__main__":
    run(Path(sys.argv[1]))
