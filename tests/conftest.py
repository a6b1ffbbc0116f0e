import dataclasses
import os
import signal
import sys

import jax
import pytest

from jaxrc._core.device import Profile, profile, using
from tests.oracles import ROOT

# Most of the tests' time goes on compiling. So only those that are marked `as_shipped`, or all with
# --as-shipped, get the compiler's optimisations. jaxrc keeps the two kinds of program apart.
UNOPTIMISED = "jax_disable_most_optimizations"

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # workers and subprocesses share a card
os.environ["PYTHONPATH"] = os.pathsep.join([str(ROOT), *filter(None, [os.getenv("PYTHONPATH")])])
os.environ["JAXRC_NO_CACHE"] = "1"  # commands in subprocesses leave the user's cache alone

# A run in the background, or under nohup, starts with these ignored, and jaxrc leaves them so.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)


@pytest.fixture
def small_tiles(device_profile):
    """Make small tables take the paths of large ones."""
    with using(dataclasses.replace(profile(), tile=2**13)):
        yield


@pytest.fixture
def compiles():
    """A list that grows by one entry whenever XLA compiles."""
    seen = []

    def listen(event, seconds, **_):
        seen.extend([event] * event.endswith("backend_compile_duration"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)


def pytest_addoption(parser):
    parser.addoption("--h100", action="store_true", help="size all work as for an H100")
    parser.addoption("--as-shipped", action="store_true", help="optimise every test's programs")


def pytest_runtest_setup(item):
    shipped = item.get_closest_marker("as_shipped") or item.config.getoption("as_shipped")
    jax.config.update(UNOPTIMISED, quickly := not shipped and jax.default_backend() == "cpu")
    os.environ[UNOPTIMISED.upper()] = str(quickly)  # for subprocesses
    if item.get_closest_marker("gpu") and jax.default_backend() != "gpu":
        pytest.skip("needs a GPU")
    if item.get_closest_marker("lazy") and not hasattr(sys, "get_lazy_imports"):
        pytest.skip("needs lazy imports")
    if item.get_closest_marker("nnx"):
        reason = "flax.nnx does not import on this JAX: the README names one that suits it"
        pytest.importorskip("flax.nnx", reason=reason, exc_type=ImportError)


@pytest.fixture(autouse=True)
def device_profile(request):
    chosen = Profile.of(60 * 2**30) if request.config.getoption("h100") else profile()
    with using(Profile() if request.node.get_closest_marker("cpu_profile") else chosen):
        yield
