import dataclasses
import os
import signal

import jax
import pytest

from jaxrc._core.device import profile, using

# Most of the tests' time goes on compiling small programs, which these settings make three times as
# quick, in subprocesses too. Set JAXRC_TEST_AS_SHIPPED=1 to compile as users do.
QUICKLY, UNOPTIMISED = not os.environ.get("JAXRC_TEST_AS_SHIPPED"), "jax_disable_most_optimizations"
if QUICKLY:
    os.environ[UNOPTIMISED.upper()] = "1"
    if jax.__version_info__ < (0, 11):  # later versions do not know the flag
        flags = "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"
        os.environ.setdefault("XLA_FLAGS", flags)

os.environ["JAXRC_NO_CACHE"] = "1"  # commands in subprocesses leave the user's cache alone

# A run in the background, or under nohup, starts with these ignored, and jaxrc leaves them so.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)


@pytest.fixture
def small_tiles():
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


def pytest_runtest_setup(item):
    jax.config.update(UNOPTIMISED, QUICKLY and not item.get_closest_marker("optimised"))
    if item.get_closest_marker("gpu") and jax.default_backend() != "gpu":
        pytest.skip("needs a GPU")
