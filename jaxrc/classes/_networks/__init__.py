"""Classes of networks, and the bounds that are proved for them."""
