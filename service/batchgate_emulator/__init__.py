"""A local Azure Batch: an HTTP server over a simulation of pools, nodes, jobs and tasks."""

from .emulator import DEFAULT_ACCOUNT, DEFAULT_KEY, Emulator

__all__ = ["DEFAULT_ACCOUNT", "DEFAULT_KEY", "Emulator"]
