"""What a wait's resume token keeps."""

from batchgate.v1.workflow_pb2 import WAIT_OUTCOME_FAILED, TaskTally
from tests.support.api import serve
from tests.support.workload import job, ready_job, task
from tests.workflows.streams import submit

# Layout 1, for tasks "a", "b" and "c" of job "j", of which "b" failed with exit code 3.
STORED = (
    "eJybzHiEI7ctO635QfOyidPOM7BxqUjIOTAc4efi5GLnYszSYDJglGLiYDrCzMTM1DC1gQEIJh7h5WJM0mKSYDZikWJQYgAAkCcPKQ"
)


async def test_a_token_that_a_caller_stored_stays_readable(api, follow):
    jobs = [{"job_id": "j", "task_ids": ["a", "b", "c"]}]
    last = await follow(api.WaitForTasks(jobs=jobs, resume_token=STORED)).end()
    assert (last.result.outcome, last.progress.total) == (
        WAIT_OUTCOME_FAILED,
        TaskTally(succeeded=2, failed=1),
    )
    assert [group.exit_code for group in last.result.failures] == [3]


async def test_a_token_shares_20_causes_among_its_jobs(api, emulator, clock, follow):
    names, jobs = [f"bad{number}" for number in range(12)], [{"job_id": "j"}, {"job_id": "k"}]
    await ready_job(api, emulator, nodes=3)
    await api.CreateJob(job=job("k"))
    for job_id in "jk":
        await submit(api, [task("long", "sleep 5000"), *(task(name, "exit 3") for name in names)], job_id)
    emulator.advance(3600)
    stream = follow(api.WaitForTasks(jobs=jobs))
    seen = await stream.says(lambda message: message.resume_token, tick=0)
    stream.call.cancel()
    for job_id in "jk":
        for name in names:
            await api.DeleteTask(job_id=job_id, task_id=name)
    emulator.advance(5000)
    async with serve(emulator, clock) as replica:  # It knows the deleted tasks only from the token.
        last = await follow(replica.WaitForTasks(jobs=jobs, resume_token=seen.resume_token)).end()
    assert {group.exit_code: group.task_count for group in last.result.failures} == {3: 20, 0: 4}
