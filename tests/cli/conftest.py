import json
import shlex
import sys

import numpy as np
import pandas as pd
import pytest

from jaxrc.cli import main
from tests.oracles import normal

X, Y = normal(100, 6), np.arange(100) % 2
NAMES = ["=1+1", "$x^{$", "\x1b[31m[bold]", "d", "e", "f"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    np.save("x.npy", X)
    pd.DataFrame(X, columns=NAMES).to_csv("x.csv", index=False)
    pd.DataFrame(X, columns=NAMES).assign(y=Y).to_csv("xy.csv", index=False)
    pd.DataFrame(X > 1, columns=NAMES).astype(int).to_csv("losses.csv", index=False)
    return tmp_path


@pytest.fixture
def cli(capsys):
    def call(line):
        status = main(shlex.split(line))
        out, err = capsys.readouterr()
        assert (status, err) == (0, "")
        return json.loads(out) if "--json" in line else out

    return call
