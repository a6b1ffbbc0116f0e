"""Describes the machine, and fails unless JAX can compute on a GPU there."""

import faulthandler
import importlib.metadata
import importlib.util
import platform
import sys

import jax

from gpu_check.steps import CORES

NEEDED = "optax matplotlib rich msgspec platformdirs polars python_calamine torch pytest xdist"

if __name__ == "__main__":
    faulthandler.enable(all_threads=False)  # a CUDA library that finds no driver can crash
    device = jax.devices()[0]
    if device.platform != "gpu" and "--rehearse" not in sys.argv:
        sys.exit("JAX sees no GPU. With --rehearse, the CPU stands in for one.")
    jax.block_until_ready(jax.numpy.ones(8) + 1)
    missing = [name for name in NEEDED.split() if not importlib.util.find_spec(name)]
    torch = "missing" if "torch" in missing else importlib.metadata.version("torch")
    memory = (device.memory_stats() or {}).get("bytes_limit")
    card = device.device_kind + (f", with {memory / 1e9:.0f} GB for JAX" if memory else "")
    print(f"{card} ({' '.join(device.client.platform_version.split())}); {CORES} cores")
    print(f"Python {platform.python_version()}, JAX {jax.__version__}, PyTorch {torch}")
    if missing:
        print(f"Not installed, so the steps that need them will fail: {', '.join(missing)}")
