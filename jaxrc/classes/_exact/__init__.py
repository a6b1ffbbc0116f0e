"""Classes whose suprema have closed forms."""
