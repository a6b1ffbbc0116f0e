"""The benchmark harness: jaxrc beside its peers, on every back end present."""
