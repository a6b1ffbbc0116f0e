"""The host loop behind `jaxrc.run`: stopping, checkpoints, progress and sharding."""
