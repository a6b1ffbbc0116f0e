"""The same key gives the same result on several devices, in two processes, and after a kill."""

import json
import os
import signal
import socket
import subprocess
import sys
import time

import numpy as np
import pytest

import jaxrc
from tests.driver import worker


@pytest.fixture(scope="module")
def expected():
    return worker.jobs("blocks")


def start(*arguments, devices=1):
    env = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)], stdout=subprocess.PIPE, text=True, env=env
    )


def finish(process):
    try:
        return process.communicate(timeout=240)[0]
    finally:
        process.kill()


def assert_same(output, expected):
    found = np.array(json.loads(output.splitlines()[-1]))
    np.testing.assert_allclose(found[:3], expected[:3], rtol=1e-3)
    np.testing.assert_allclose(found[:3, 0], np.array(expected)[:3, 0], rtol=2e-6)
    np.testing.assert_allclose(
        found[3, ::2], expected[3][::2], rtol=1e-4
    )  # ascent magnifies rounding


def test_four_devices(expected):
    assert_same(finish(start(worker.__file__, devices=4)), expected)


def test_two_processes(expected):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    for output in map(finish, [start(worker.__file__, port, rank) for rank in (0, 1)]):
        assert "the processes were given different data" in output
        assert "the processes were given different class or function" in output
        np.testing.assert_allclose(json.loads(output.splitlines()[-2]), worker.mixed(0), rtol=1e-5)
        assert_same(output, expected)


@pytest.mark.parametrize(("number", "status"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_a_signal_loses_nothing_that_was_saved(tmp_path, number, status):
    np.save(table := tmp_path / "x.npy", worker.X)
    path = tmp_path / "run.json"
    process = start(
        "-m", "jaxrc", "estimate", table, "--draws", 10**11, "--checkpoint", path, "--json"
    )

    def blocks():
        return json.loads(path.read_text())["state"]["blocks"] if path.exists() else 0

    while not blocks() and process.poll() is None:
        time.sleep(0.05)
    process.send_signal(number)
    output = finish(process)
    assert process.returncode == status
    if number == signal.SIGINT:
        assert (json.loads(output)["interrupted"], json.loads(output)["blocks"]) == (True, blocks())
    options = {"key": 0, "draws": 512 * (blocks() + 1000)}
    resumed = jaxrc.run(jaxrc.Finite(), worker.X, checkpoint=path, **options)
    assert resumed.value == pytest.approx(
        jaxrc.estimate(jaxrc.Finite(), worker.X, **options).value, rel=1e-7
    )
