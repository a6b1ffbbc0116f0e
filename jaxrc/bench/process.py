"""Starts a worker, reads its answers, and says why if it gives none."""

import collections
import contextlib
import os
import re
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from jaxrc._core.errors import InputError
from jaxrc.bench.report import ANSWER, Request
from jaxrc.bench.suite import HERE

# Where JAX looks for a card. Without one, its CUDA plugin is left alone, since it can crash.
_CARDS = ("/dev/nvidia0", "/dev/nvidiactl", "/dev/dxg")
# Set on some machines, these hold NumPy to an old, slow kernel, which would flatter jaxrc.
_SLOW_BLAS = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
_ERROR = re.compile(r"[\w.]*(Error|Exception)\b|F\d{4} ")  # from Python, or fatal in XLA's log


@contextlib.contextmanager
def ask(request: Request, limit: float, deadline: float) -> Iterator[Callable[[Any], Any]]:
    """A function that reads the next answer, given its type. The worker ends with the block.

    It raises InputError if the worker dies or takes `limit` seconds, and TimeoutError once
    `time.monotonic()` is past `deadline`.
    """

    def kill() -> None:
        with contextlib.suppress(OSError):  # with any processes that a peer has started
            os.killpg(worker.pid, signal.SIGKILL) if os.name == "posix" else worker.kill()

    def read(answer: Any) -> Any:
        start, log = time.monotonic(), collections.deque[str](maxlen=500)
        alarm = threading.Timer(min(limit, deadline - start), kill)
        try:
            alarm.start()
            for line in worker.stdout or ():
                if line.startswith(ANSWER):
                    return msgspec.json.decode(line.removeprefix(ANSWER), type=answer)
                log.append(line.decode(errors="replace").rstrip())
            status = worker.wait()
        finally:
            alarm.cancel()
        if time.monotonic() >= deadline:
            raise TimeoutError
        if time.monotonic() >= start + limit:
            raise InputError(f"no answer within the --time-limit of {limit:g} s")
        # A plugin that cannot load is logged, and the error after it says only that it is absent.
        causes = list(dict.fromkeys(filter(_ERROR.match, log)))[-2:] or list(filter(None, log))[-1:]
        ending = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        raise InputError(f"{'; '.join(causes) or 'the worker ended'} ({ending})")

    on_card = request.backend == "gpu" and any(map(os.path.exists, _CARDS))
    env = {name: value for name, value in os.environ.items() if name not in _SLOW_BLAS}
    env |= {
        "PYTHONPATH": os.pathsep.join([*sys.path, str(HERE.parents[1]), os.getcwd()]),
        "JAX_PLATFORMS": "cuda,cpu" if on_card else "cpu",
        "JAX_ENABLE_COMPILATION_CACHE": "false",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # peers share the GPU
    }
    with subprocess.Popen(
        [sys.executable, "-P", "-m", "jaxrc.bench.worker", msgspec.json.encode(request).decode()],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=env,
        start_new_session=True,
    ) as worker:
        try:
            yield read
        finally:
            kill()
