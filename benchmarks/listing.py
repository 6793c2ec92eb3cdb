"""Listing a job's tasks with the Python client: its time beside the SDK's, and its memory."""

import batchgate
from batchgate.v1.task_pb2 import TASK_STATE_COMPLETED
from batchgate.v1.task_service_pb2 import ListTasksRequest
from benchmarks.job import Job
from benchmarks.peers.sdk import sdk_client
from benchmarks.race import Race
from benchmarks.rig import start_rig
from benchmarks.rows import Row
from benchmarks.sizes import Sizes


async def list_time(sizes: Sizes) -> list[Row]:
    """Each reads whether a task has completed, and its CPU time as a timedelta."""
    job, race, same = Job.finished(sizes.tasks), Race(), []
    request = ListTasksRequest(job_id=job.id, include_stats=True)
    async with start_rig() as rig, batchgate.connect(rig.address) as client, sdk_client(rig.batch_url) as sdk:
        async for _ in client.list_tasks(request):  # The stand-in makes its pages.
            pass
        await anext(sdk.list_tasks(job.id, expand=["stats"]))
        for _ in range(sizes.rounds):
            with race.timing("gateway"):
                ours = [
                    (task.state == TASK_STATE_COMPLETED, task.stats.user_cpu_time.ToTimedelta())
                    async for task in client.list_tasks(request)
                ]
            with race.timing("SDK"):
                theirs = [
                    (task.state == "completed", stats.user_cpu_time)
                    async for task in sdk.list_tasks(job.id, expand=["stats"])
                    if (stats := task.task_statistics)
                ]
            pairs = zip(ours, theirs, strict=True)
            same.append(sum(a[0] == b[0] and abs(a[1] - b[1]) <= a[1].resolution for a, b in pairs))
    return [
        Row("Tasks that both listed alike", min(same), exactly=job.tasks),
        *race.medians("s"),
        race.ratio("SDK", "gateway", at_least=8),
    ]


async def list_memory(sizes: Sizes) -> list[Row]:
    """The whole resident peak of a fresh gateway and a fresh client."""
    peaks, missing = Race(), 0
    small, large = (f"{tasks:,} tasks" for tasks in (sizes.tasks, sizes.most_tasks))
    for _ in range(min(3, sizes.rounds)):
        for name, tasks in (small, sizes.tasks), (large, sizes.most_tasks):
            async with start_rig() as rig:
                lister = await rig.start("benchmarks.lister", rig.address, Job.finished(tasks).id)
                missing += abs(tasks - int(lister.greeting))
                peaks.figures[f"gateway at {name}"].append(rig.gateway.memory(peak=True))
                peaks.figures[f"client at {name}"].append(lister.memory(peak=True))
    return [
        Row("Tasks missing from the lists", missing, exactly=0),
        *peaks.medians("MiB", 2**-20),
        peaks.ratio(f"gateway at {large}", f"gateway at {small}", at_most=1.2),
        peaks.ratio(f"client at {large}", f"client at {small}", at_most=1.2),
    ]
