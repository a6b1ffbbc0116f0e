"""Suprema that have to be searched for."""
