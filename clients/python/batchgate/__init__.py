"""The Python client of batchgate. Start at `connect`; the messages are in `batchgate.v1`."""

from batchgate._client import Client, connect
from batchgate._errors import Error
from batchgate._watch import Snapshot, Trouble
from batchgate._workflows import SubmitError, WaitError

__all__ = ["Client", "Error", "Snapshot", "SubmitError", "Trouble", "WaitError", "connect"]
