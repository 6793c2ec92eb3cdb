"""How long things take. docs/emulator.md lists the same figures."""

from ..ticks import SECOND

ALLOCATING = 2 * SECOND
CREATING = 3 * SECOND
STARTING = 5 * SECOND
REIMAGING = 10 * SECOND
REBOOTING = 5 * SECOND
DEALLOCATING = 5 * SECOND
STOPPING = 2 * SECOND
LEAVING = 5 * SECOND
DELETING = 5 * SECOND
RUNNING = 5 * SECOND
SHORTEST_RETRY = 1 * SECOND  # Without it, endless retries of an instant failure would stop time.
ROLL_UP = 5 * SECOND
