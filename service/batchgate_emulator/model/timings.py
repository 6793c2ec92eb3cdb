"""How long things take. The emulator's pages under docs/ list the same figures."""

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
PASSING = 1 * SECOND  # The least time spent disabling, enabling or terminating.
ALL_COMPLETE = 2 * SECOND  # Until a job notices that it has no unfinished task.
SHORTEST_RETRY = 1 * SECOND  # Without it, endless retries of an instant failure would stop time.
ROLL_UP = 5 * SECOND
