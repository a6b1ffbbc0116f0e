"""Answers as a worker does, without JAX. A contender behaves as its name says."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

SAVED = Path("out.json")
request = json.loads(sys.argv[-1])
on_gpu = request["backend"] == "gpu"


def answer(value):
    print("some noise\njaxrc bench answer:", json.dumps(value), flush=True)


if not request["workload"]:
    if on_gpu and (log := os.environ.get("GPU_LOG")):
        sys.exit(log)
    answer({"name": "card", "flops_per_second": 1, "bytes_per_second": 1})
for name in (contender.rpartition(":")[2] for contender in request["contenders"]):
    if name == "raises" or request["workload"]["name"] == "broken":
        raise MemoryError("RESOURCE_EXHAUSTED")
    if name == "crashes":
        os.kill(os.getpid(), signal.SIGKILL)
    if name == "hangs" or name.startswith("SIG"):
        child = subprocess.Popen(["sleep", "60"])
        with open("pids", "w") as file:
            print(os.getpid(), child.pid, file=file)
        if name != "hangs":
            while not (SAVED.exists() and '"name": "good"' in SAVED.read_text("utf-8")):
                time.sleep(0.01)
            os.kill(os.getppid(), getattr(signal, name))
        time.sleep(60)
    timing = {"name": name, "draws": 8, "runs": 2, "seconds": 1 if on_gpu else 4, "variance": 1}
    answer(None if name == "cpu_only" and on_gpu else timing | {"value": 99 * (name == "wrong")})
