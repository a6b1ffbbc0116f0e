"""Peers for `jaxrc bench`, and the scripts behind the figures in the docs."""
