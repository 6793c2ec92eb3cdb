"""One job's part in a wait."""

from collections.abc import Callable, Iterator, Mapping
from itertools import chain

from batchgate.v1 import job_pb2, workflow_pb2
from batchgate.v1.job_pb2 import CloudJob
from batchgate.v1.job_service_pb2 import GetJobRequest
from batchgate.v1.workflow_pb2 import Obstacle, TaskTally, WaitOutcome, WaitTarget
from batchgate_server.batch.account import Account
from batchgate_server.batch.errors import BatchError
from batchgate_server.codec import MalformedJsonError
from batchgate_server.watch.pools import POOLS
from batchgate_server.watch.tasks import JOB_MASK, TaskSource
from batchgate_server.watch.watches import Watches
from batchgate_server.workflows import obstacles
from batchgate_server.workflows.dependencies import Diagnosis, Queue
from batchgate_server.workflows.errors import GoneError
from batchgate_server.workflows.failures import Failed
from batchgate_server.workflows.polls import Follower
from batchgate_server.workflows.second_look import SecondLook
from batchgate_server.workflows.tally import Stage, Tally


class JobWait:
    def __init__(
        self, watches: Watches, account: Account, target: WaitTarget, *, stop_on_failure: bool
    ) -> None:
        self._watches = watches
        self._account = account
        self._target = target
        self._stop_on_failure = stop_on_failure
        self._reader = watches.reader(account)
        self._named = {each.lower(): each for each in target.task_ids}
        self._tally = Tally((), ())
        self._diagnosis = Diagnosis()
        self._job = CloudJob()
        self.follower: Follower | None = None
        self.counts: TaskTally | None = None  # None until the job has been read.
        self.outcome: WaitOutcome.ValueType | None = None
        self.has_failure = False  # Confirmed. Before the outcome, that is done only for `stop_on_failure`.

    async def run(self, interval: float | None, stirred: Callable[[], object]) -> None:
        """Returns once there is an outcome."""
        if self._named:
            await self._follow(tuple(self._named), interval, stirred)
        if self.outcome is None:
            await self._follow((), interval, stirred)
        self.follower = None

    async def _follow(
        self, keys: tuple[str, ...], interval: float | None, stirred: Callable[[], object]
    ) -> None:
        """Given keys, it also returns when one of them waits on other tasks: those must be followed too."""
        tally = Tally(self._named, keys)
        queue = Queue(self._reader, self._target.job_id, tally)
        with self._watches.tasks(self._account, self._target.job_id, interval, keys) as poller:
            self.follower = follower = Follower(poller)
            while self.outcome is None and not (keys and queue.has_dependencies):
                if await follower.step():
                    assert isinstance(poller.source, TaskSource)
                    self._note_job(poller.source.job)
                    tally.catch_up(poller.ledger)
                    self._tally = tally
                    try:
                        await self._judge(queue, poller.source.maybe_missed, sees_all=not keys)
                        follower.note(None)
                    except (BatchError, MalformedJsonError) as error:
                        follower.note(error)
                stirred()

    def obstacles(self, pools: Mapping[str, bytes] | None) -> Iterator[Obstacle]:
        """`pools` are the pool poller's entries, if it has any yet."""
        counts = self.counts
        if counts is None or counts.running or self.outcome not in (None, workflow_pb2.WAIT_OUTCOME_BLOCKED):
            return
        if not (counts.active or counts.missing):
            if not (counts.succeeded or counts.failed):
                yield obstacles.no_tasks()
            return
        absent = [self._named[key] for key in self._absent()]
        yield from obstacles.of_job(self._job, self._diagnosis, counts.missing, absent)
        pool_id = self._job.execution_info.pool_id
        if counts.active and pool_id and pools is not None and not self.outcome:
            entry = pools.get(pool_id.lower())
            yield from obstacles.of_pool(pool_id, POOLS.sample(entry) if entry else None, self._diagnosis)

    def failures(self) -> Iterator[Failed]:
        return ((self._target.job_id, self._tally.failures[key]) for key in self._tally.failed_keys())

    def _note_job(self, job: CloudJob | None) -> None:
        assert job
        if self._job.HasField("creation_time") and self._job.creation_time != job.creation_time:
            raise GoneError("JOB_REPLACED", f"Job {job.id} was deleted, and another has taken its id.")
        self._job = job

    async def _judge(self, queue: Queue, maybe_missed: str, *, sees_all: bool) -> None:
        tally = self._tally
        look = SecondLook(self._reader, self._target.job_id, tally)
        present = tally.counts.total()
        counts = TaskTally(
            job_id=self._target.job_id, **{stage.value: tally.counts[stage] for stage in Stage}
        )
        counts.missing = max(0, (len(self._named) or self._target.expected_task_count) - present)
        try:
            self._diagnosis = await queue.diagnose() if counts.active and not counts.running else Diagnosis()
        finally:
            self.counts = counts
        if not sees_all and queue.has_dependencies:
            self._diagnosis = Diagnosis()
        elif (outcome := self._apparent(counts)) and await self._is_confirmed(outcome, look, maybe_missed):
            self.outcome, self.has_failure = outcome, counts.failed > 0
            return
        self.has_failure = (
            self._stop_on_failure
            and not self._is_being_deleted
            and await look.finds_a_failure()
            and await self._job_stands()
        )

    def _apparent(self, counts: TaskTally) -> WaitOutcome.ValueType | None:
        """The outcome, going by the poll alone."""
        ended = self._job.state == job_pb2.JOB_STATE_COMPLETED
        has_subject = self._tally.counts.total() or self._target.HasField("expected_task_count")
        if counts.running or not (ended or (has_subject and not counts.missing)):
            return None
        if not (ended or self._diagnosis.blocked.issuperset(self._tally.keys_at(Stage.ACTIVE))):
            return None
        if counts.active or counts.missing:
            return workflow_pb2.WAIT_OUTCOME_BLOCKED
        return workflow_pb2.WAIT_OUTCOME_FAILED if counts.failed else workflow_pb2.WAIT_OUTCOME_SUCCEEDED

    async def _is_confirmed(
        self, outcome: WaitOutcome.ValueType, look: SecondLook, maybe_missed: str
    ) -> bool:
        """A job's deletion ends or removes its tasks, which is no outcome. It cannot make one succeed."""
        if self._named and outcome == workflow_pb2.WAIT_OUTCOME_SUCCEEDED:
            return await look.agrees(self._named, None)
        witnesses = chain(
            self._absent(),
            map(str.lower, self._diagnosis.failed_ids),
            self._tally.keys_at(Stage.ACTIVE),
            self._tally.failed_keys(),
            self._named,
        )
        return (
            not self._is_being_deleted
            and await look.agrees(witnesses, None if self._named else maybe_missed)
            and await self._job_stands()
        )

    async def _job_stands(self) -> bool:
        request = GetJobRequest(job_id=self._target.job_id, read_mask=JOB_MASK)
        self._note_job(await self._reader.get(request, CloudJob))
        return not self._is_being_deleted

    @property
    def _is_being_deleted(self) -> bool:
        return self._job.state == job_pb2.JOB_STATE_DELETING

    def _absent(self) -> Iterator[str]:
        return (key for key in self._named if key not in self._tally.stages)
