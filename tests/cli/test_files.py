"""No input, old result or finished result is lost."""

import json
import os
import shlex
import signal
import subprocess
import sys

import pytest

import jaxrc
from jaxrc._engine.job import Job
from jaxrc.cli import estimate, main, output
from tests.cli.conftest import X


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if os.path.isfile(path)}


@pytest.mark.parametrize("link", [os.link, os.symlink])
@pytest.mark.parametrize(
    ("command", "source", "what"),
    [
        ("estimate x.csv --output o.json", "x.csv", "the table"),
        ("estimate x.csv --checkpoint o.json", "x.csv", "the table"),
        ("haircut --config c.toml --output o.json", "c.toml", "the config"),
        ("sweep x.csv --model pack.mine:f --output o.json", "pack/mine.py", "the module"),
        ("certify x.csv --loss hinge,pack.mine:f --output o.json", "pack/mine.py", "the module"),
        ("bench --peers pack.mine:f --output o.json", "pack/mine.py", "the module"),
        ("bench --compare x.csv x.npy --output o.json", "x.npy", "a file of --compare"),
        ("estimate x.csv --checkpoint x.npy --output o.json", "x.npy", "the file of --output"),
    ],
)
def test_no_name_of_an_input_is_written(capsys, folder, link, command, source, what):
    (folder / "pack").mkdir()
    (folder / "pack" / "mine.py").write_text("f = abs")
    (folder / "c.toml").write_text("file = 'x.csv'")
    link(source, "o.json")
    before = contents(folder)
    assert main(command.split()) == 2
    assert f"would overwrite {what}" in capsys.readouterr().err
    assert contents(folder) == before


@pytest.mark.parametrize("flag", ["output", "checkpoint"])
@pytest.mark.parametrize(
    "path", ["no/r.json", "x.csv/r.json", "r" * 300 + ".json", "loop.json", "far.json", "fifo.json"]
)
def test_an_unwritable_path_is_refused_before_the_table_is_read(capsys, flag, path):
    os.symlink("loop.json", "loop.json")
    os.symlink("no/r.json", "far.json")
    os.mkfifo("fifo.json")
    assert main(["estimate", "absent.csv", f"--{flag}", path]) == 2
    assert "cannot be written" in capsys.readouterr().err


def shell(line):
    line = line.replace("jaxrc", f"{shlex.quote(sys.executable)} -m jaxrc estimate")
    env = os.environ | {"PYTHONPATH": os.path.dirname(jaxrc.__path__[0])}
    return subprocess.run(line, shell=True, capture_output=True, text=True, env=env)


@pytest.mark.parametrize(
    "line",
    [
        "jaxrc - --output x.csv < x.csv",
        "jaxrc /dev/stdin --output x.csv < x.csv",
        "head -50 x.csv | jaxrc - --output x.csv",
    ],
)
def test_standard_input_is_an_input(folder, line):
    before = contents(folder)
    assert "would overwrite" in shell(line).stderr
    assert contents(folder) == before


@pytest.mark.parametrize("name", ["r.csv", "r.json"])
def test_a_piped_table_may_replace_a_result(cli, folder, name):
    cli(f"estimate x.npy --output {name}")
    assert "No numbers" in shell(f"echo | jaxrc - --output {name}").stderr


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_standard_output_loses_no_file(folder):
    done = shell("jaxrc x.npy --output r.json --plot p.png > /dev/full")
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert json.loads((folder / "r.json").read_text())["rows"] == 100
    assert (folder / "p.png").read_bytes().startswith(b"\x89PNG")


def fail(*_, **__):
    raise OSError(28, "No space left on device")


def test_a_failed_write_keeps_the_old_files_and_shows_the_result(capsys, folder, monkeypatch):
    for name in ("r.json", "p.svg"):
        (folder / name).write_text("old")
    before = contents(folder)
    monkeypatch.setattr(os, "fsync", fail)
    assert main(shlex.split("estimate x.npy --output r.json --plot p.svg --json")) == 2
    out, err = capsys.readouterr()
    assert (json.loads(out)["rows"], err.count("No space left")) == (100, 2)
    assert contents(folder) == before


def twice(number, then):
    def call(*arguments, **options):
        try:
            signal.raise_signal(number)
        finally:
            signal.raise_signal(number)
        return then(*arguments, **options)

    return call


@pytest.mark.parametrize("number", [0, signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
@pytest.mark.parametrize(
    ("owner", "name"),
    [(jaxrc.bounds, "closed_forms"), (jaxrc.plots, "convergence")],
)
def test_nothing_that_comes_after_the_estimate_loses_it(
    capsys, folder, monkeypatch, owner, name, number
):
    monkeypatch.setattr(owner, name, twice(number, fail) if number else lambda *_: 1 / 0)
    handler = signal.getsignal(signal.SIGTERM)
    status = main(shlex.split("estimate x.npy --output r.json --plot p.svg --json"))
    assert (status, signal.getsignal(signal.SIGTERM)) == (128 + number if number else 2, handler)
    found = json.loads(capsys.readouterr().out)
    assert found == json.loads((folder / "r.json").read_text())
    assert found["value"] == pytest.approx(jaxrc.estimate(jaxrc.Finite(), X, key=0).value)


@pytest.mark.parametrize(("owner", "name"), [(estimate, "table"), (output, "replace_file")])
def test_a_signal_waits_for_the_result_to_be_saved(folder, monkeypatch, owner, name):
    monkeypatch.setattr(owner, name, twice(signal.SIGTERM, getattr(owner, name)))
    assert main(shlex.split("estimate x.npy --output r.json")) == 143
    assert json.loads((folder / "r.json").read_text())["rows"] == 100


@pytest.mark.parametrize("done", [0, 2])
def test_a_sweep_keeps_the_points_that_it_has_finished(capsys, folder, monkeypatch, done):
    calls = iter([*[Job.run] * done, twice(signal.SIGTERM, Job.run)])
    monkeypatch.setattr(Job, "run", lambda job: next(calls)(job))
    assert main(shlex.split("sweep x.npy --over n --values 40,50,60 --output r.json")) == 143
    assert ("nothing was saved" in capsys.readouterr().err) == (not done)
    if done:
        saved = json.loads((folder / "r.json").read_text())
        assert ([each["n"] for each in saved["results"]], saved["interrupted"]) == ([50, 60], True)


def test_a_hangup_is_still_ignored_under_nohup(cli, monkeypatch):
    monkeypatch.setattr(jaxrc, "run", twice(signal.SIGHUP, jaxrc.run))
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        assert not cli("estimate x.npy --json")["interrupted"]
    finally:
        signal.signal(signal.SIGHUP, before)
