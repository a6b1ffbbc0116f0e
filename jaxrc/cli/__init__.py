"""The command line. Nothing heavy is imported until a command runs."""

from jaxrc.cli.main import main

__all__ = ["main"]
