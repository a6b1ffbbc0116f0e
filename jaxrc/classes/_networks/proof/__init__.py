"""Reads a network into layers, and bounds it one layer at a time."""
