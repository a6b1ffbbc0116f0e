"""--distributed in the environment that Open MPI 5 gives its processes."""

import json
import os
import socket
import subprocess
import sys

import jax
import pytest

import jaxrc
from jaxrc.cli import cluster, main
from tests.cli.conftest import X
from tests.oracles import ROOT


def launched(rank):
    ranks = {"SIZE": "2", "RANK": str(rank), "LOCAL_RANK": str(rank)}
    return {f"OMPI_COMM_WORLD_{name}": value for name, value in ranks.items()}


def test_two_processes_meet_at_the_given_address():
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    env = os.environ | {"JAX_PLATFORMS": "cpu", "PYTHONPATH": str(ROOT)}
    env |= {"JAX_COORDINATOR_ADDRESS": address, "JAX_COORDINATOR_BIND_ADDRESS": address}
    command = [sys.executable, "-m", "jaxrc", "estimate", "x.npy", "--distributed"]
    processes = [
        subprocess.Popen([*command, "--output", f"{rank}.json"], env=env | launched(rank))
        for rank in (0, 1)
    ]
    try:
        assert [process.wait(120) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    with open("0.json") as file:
        found = json.load(file)
    assert found["value"] == pytest.approx(jaxrc.estimate(jaxrc.Finite(), X, key=0).value)
    assert found["device"].startswith("2 ×")
    assert not os.path.exists("1.json")


def test_without_an_address_it_takes_mpi4py_or_names_both_cures(monkeypatch, capsys, folder):
    calls = []
    monkeypatch.setattr(os, "environ", launched(1))
    monkeypatch.setattr(jax.distributed, "initialize", lambda **options: calls.append(options))
    with monkeypatch.context() as absent:
        absent.setitem(sys.modules, "mpi4py", None)
        assert main(["estimate", "x.npy", "--distributed"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "mpi4py" in line
    assert "JAX_COORDINATOR_ADDRESS" in line
    (folder / "mpi4py.py").touch()
    monkeypatch.syspath_prepend(folder)
    cluster.join()
    assert calls == [{"cluster_detection_method": "mpi4py"}]
