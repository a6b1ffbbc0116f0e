"""Runs the same jobs under whatever devices and processes it is given, and prints the results."""

import dataclasses
import json
import sys

import jax
import numpy as np

import jaxrc
from jaxrc._core.device import profile, using

X = np.random.default_rng(0).standard_normal((301, 5))


def jobs(shard):
    stream = jaxrc.Stream(np.array_split(X, 3), len(X))
    tall = np.tile(X, (250, 1))  # enough for a second shard
    results = [
        jaxrc.run(jaxrc.Finite(), X, key=1, rtol=1e-3),
        jaxrc.run(jaxrc.Linear(), stream, key=1, draws=1500, signs="iid"),
        jaxrc.run(jaxrc.contract(jax.numpy.sin, jaxrc.Linear(0.3)), tall, key=1, shard=shard),
        jaxrc.run(jaxrc.MLP(4), X, key=1, draws=80),
    ]
    return [[found.value, found.stderr, found.draws] for found in results]


def mixed(rank):
    """Unlike devices, and the same rows stored in ways that give unlike batches and units."""
    x = X * np.where(np.arange(len(X)) < 101, 0.01, 1)[:, None]
    options = {"key": 1, "draws": 70_000, "signs": "iid"}
    with using(dataclasses.replace(profile(), memory=2**33 * rank, tile=2 ** (17 + rank))):
        found = jaxrc.run(jaxrc.Finite(), x, **options)
    stored = jaxrc.run(
        jaxrc.Finite(), jaxrc.Stream(np.array_split(x, 3), len(x)) if rank else x, **options
    )
    return [[each.value, each.stderr] for each in (found, stored)]


if __name__ == "__main__":
    if len(sys.argv) > 1:
        address, rank = f"127.0.0.1:{sys.argv[1]}", int(sys.argv[2])
        jax.distributed.initialize(address, 2, rank, coordinator_bind_address=address)
        for cls, x in ((jaxrc.Finite(), X + rank), (jaxrc.Linear(1 + rank / 100), X)):
            try:
                jaxrc.run(cls, x, key=1)
            except ValueError as error:
                print(error)
        print(json.dumps(mixed(rank)))
    print(json.dumps(jobs("rows")))
