"""The gateway."""

from importlib.metadata import version

__version__ = version("batchgate")
