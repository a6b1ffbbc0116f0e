"""Bounds that hold with a stated probability. docs/mathematics.md proves each one."""
