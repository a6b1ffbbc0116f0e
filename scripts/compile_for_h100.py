"""Compile every kernel for an H100 without a card, and check its precision and its scratch memory.

This shows that the GPU path compiles. It says nothing about speed. Install the CUDA plugin beside
the CPU build, at JAX's own version, and run from the repository's root:

    v=$(python -c "import jax; print(jax.__version__)")
    pip install --no-deps --target build/cuda jax-cuda13-pjrt==$v jax-cuda13-plugin==$v
    JAX_PLATFORMS=cpu PYTHONPATH=.:build/cuda python scripts/compile_for_h100.py
"""

import re
import sys
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental import topologies

import jaxrc
from jaxrc._core.device import Profile, using
from jaxrc.bench.models import MODELS
from jaxrc.sets import Ball, PerLeaf, SpectralBall

MEMORY = 84_942_979_072
SCRATCH_LIMIT = MEMORY / 10
H100 = f"""
gpu_device_info {{
  core_count: 132  fpus_per_core: 128  clock_rate_ghz: 1.98
  threads_per_warp: 32  threads_per_block_limit: 1024  threads_per_core_limit: 2048
  registers_per_block_limit: 65536  registers_per_core_limit: 65536
  shared_memory_per_block: 49152  shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472  l2_cache_size: 52428800
  block_dim_limit_x: 2147483647  block_dim_limit_y: 65535  block_dim_limit_z: 65535
  device_memory_size: {MEMORY}  memory_bandwidth: 3352320000000
  cuda_compute_capability {{ major: 9  feature_extension: ACCELERATED_FEATURES }}
}}
platform_name: "CUDA"  dnn_version_info {{ major: 9  minor: 10 }}
device_description_str: "NVIDIA H100 80GB HBM3"
"""


def cases() -> dict[str, tuple[Any, tuple[int, int], dict[str, Any]]]:
    """Each kernel: a class, the shape of its table, and the options of `estimate`."""
    black_box = jaxrc.Parametric(
        lambda w, x: jnp.tanh(x @ w).sum(1), lambda key: jnp.ones((64, 32)), Ball()
    )
    tangent = jaxrc.Tangent(lambda w, x: jnp.tanh(x @ w).sum(1), jnp.ones((64, 32)))
    spectral = jaxrc.Linear(weights=SpectralBall(), outputs=10)
    kernels = [jnp.ones(shape) for shape in ((3, 3, 1, 16), (3, 3, 16, 32), (7 * 7 * 32, 1))]
    images = jaxrc.Parametric(MODELS["convolution"], lambda key: kernels, PerLeaf(Ball()))
    logistic = jaxrc.losses.logistic()
    return {
        "finite, small": (jaxrc.Finite(), (252, 100), {"draws": 2**24}),
        "finite, wide": (jaxrc.Finite(), (2520, 5000), {"draws": 2**20}),
        "finite, iid": (jaxrc.Finite(), (16_384, 1024), {"draws": 2**20, "signs": "iid"}),
        "finite, enumerated": (jaxrc.Finite(), (28, 100), {"signs": "exhaustive"}),
        "finite, shared signs": (jaxrc.Finite(), (2520, 500), {"block_rows": 12}),
        "L2, digits": (jaxrc.Linear(intercept=1.0), (1797, 64), {"draws": 10**9}),
        "L2, tall": (jaxrc.Linear(), (1_000_000, 128), {"draws": 2**20}),
        "L1, ten outputs": (jaxrc.Linear(norm=1, outputs=10), (100_000, 256), {"draws": 2**16}),
        "spectral": (spectral, (5000, 784), {}),
        "precomputed": (jaxrc.Kernel("precomputed"), (4096, 4096), {"draws": 2**20}),
        "rbf": (jaxrc.Kernel("rbf"), (50_000, 32), {}),
        "laplacian, iid": (jaxrc.Kernel("laplacian"), (50_000, 32), {"signs": "iid"}),
        "callable kernel": (jaxrc.Kernel(lambda a, b: (a @ b.T) ** 2), (5000, 32), {}),
        "contracted": (jaxrc.contract(logistic, jaxrc.Linear()), (1_000_000, 128), {}),
        "composed": (jaxrc.compose(logistic, jaxrc.Linear()), (1024, 64), {"draws": 10**5}),
        "MLP": (jaxrc.MLP((32, 32)), (1024, 64), {"draws": 10**5}),
        "MLP's upper bound": (jaxrc.MLP(32).upper(), (1024, 64), {}),
        "black box": (black_box, (1024, 64), {"draws": 10**5}),
        "convolutions": (images, (512, 784), {}),
        "saturating": (jaxrc.compose(jaxrc.losses.ramp(), jaxrc.Linear(100.0)), (1024, 64), {}),
        "spectral MLP": (jaxrc.MLP(128, norm="spectral"), (1024, 784), {}),
        "tangent": (tangent, (1024, 64), {}),
        "Gaussian": (jaxrc.Finite(), (2520, 500), {"draws": 2**16, "law": "gaussian"}),
        "localised": (jaxrc.localize(jaxrc.Linear(), 0.1), (1797, 64), {}),
        "localised, tall": (jaxrc.localize(jaxrc.Linear(), 0.1), (200_000, 64), {}),
        "stumps": (jaxrc.Stumps(), (15_000, 24), {}),
    }


def main() -> int:
    """Print one line for each kernel, or for those named, and return the number that fail."""
    card = topologies.get_topology_desc(platform="cuda", target_config=H100, topology="1x1x1")
    sharding, failures = jax.NamedSharding(jax.sharding.Mesh(card.devices, "card"), jax.P()), 0
    for name, (cls, shape, options) in cases().items():
        x, y = (jax.ShapeDtypeStruct(s, jnp.float32, sharding=sharding) for s in (shape, shape[:1]))
        if sys.argv[1:] and name not in sys.argv:
            continue
        call = jax.jit(
            lambda x, y, cls=cls, options=options: jaxrc.estimate(cls, x, y, key=0, **options)
        )
        lowered = call.lower(x, y)
        products = re.findall(r"stablehlo\.dot_general.*", lowered.as_text())
        sliced = sum("xbf16>" in product for product in products)
        rough = len(products) - sliced - sum("HIGHEST, HIGHEST" in each for each in products)
        scratch = lowered.compile().memory_analysis().temp_size_in_bytes
        # Only the gradients that steer a search may be rough, and its values are checked in tests.
        searched = lowered.out_info.kind == "lower"
        failed = bool(rough) != searched or scratch > SCRATCH_LIMIT
        failures += failed
        print(
            f"{name:22}{len(products):3} products, {sliced} in bfloat16 slices, {rough:2} at TF32; "
            f"scratch {scratch / 1e9:5.2f} GB{'  FAILED' * failed}",
            flush=True,
        )
    return failures


if __name__ == "__main__":
    with using(Profile.of(MEMORY * 3 // 4)):
        sys.exit(main())
