"""What every layer shares. It imports nothing by itself, so that `jaxrc --help` stays quick."""
