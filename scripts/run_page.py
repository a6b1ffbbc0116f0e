"""Runs the Python blocks of a page of the manual, and checks what they print.

    cd docs && python ../scripts/run_page.py tutorial.md

Files go to the working directory, so that command also redraws the tutorial's pictures. A block
that is followed by one marked `output` must print the same words. Its numbers may be off by a
factor of 1.5, since training takes another path on a machine that rounds differently.
"""

import contextlib
import io
import math
import re
import sys
from pathlib import Path

BLOCKS = re.compile(
    r"^```python\n(.*?)^```\n(?:\s*^```output\n(.*?)^```)?", re.DOTALL | re.MULTILINE
)
NUMBER = re.compile(r"(\d+\.\d+)")


def alike(printed: str, shown: str) -> bool:
    """Whether two texts agree, but for small changes in their decimal numbers."""
    ours, theirs = NUMBER.split(printed), NUMBER.split(shown)
    return ours[::2] == theirs[::2] and all(
        math.isclose(float(a), float(b), rel_tol=1 / 3)
        for a, b in zip(ours[1::2], theirs[1::2], strict=True)
    )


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
