"""Classes that are made from other classes."""
