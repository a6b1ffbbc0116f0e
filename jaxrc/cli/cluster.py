"""--distributed: joining the other processes of a job."""

import importlib.util
import os

import jax

from jaxrc._core.errors import InputError


def join() -> None:
    """Connect to the other processes that Slurm or Open MPI started."""
    # That service would take SIGTERM for itself, and the run would go on.
    jax.config.update("jax_enable_preemption_service", False)
    env = os.environ
    try:
        if "OMPI_COMM_WORLD_SIZE" not in env or "OMPI_MCA_orte_hnp_uri" in env:
            jax.distributed.initialize()
        # From version 5, Open MPI no longer tells a process where the others are.
        elif address := env.get("JAX_COORDINATOR_ADDRESS"):
            size, rank, local = (
                int(env[f"OMPI_COMM_WORLD_{name}"]) for name in ("SIZE", "RANK", "LOCAL_RANK")
            )
            devices = None if env.get("JAX_LOCAL_DEVICE_IDS") else [local]
            jax.distributed.initialize(address, size, rank, devices, "deactivate")
        elif importlib.util.find_spec("mpi4py"):
            jax.distributed.initialize(cluster_detection_method="mpi4py")
        else:
            raise RuntimeError(
                "under Open MPI 5, install mpi4py, or name the first process's host and a free "
                "port with mpirun -x JAX_COORDINATOR_ADDRESS=HOST:PORT"
            )
    except (ValueError, KeyError, IndexError, RuntimeError, ImportError) as error:
        raise InputError(f"--distributed could not join a Slurm or Open MPI job: {error}") from None
