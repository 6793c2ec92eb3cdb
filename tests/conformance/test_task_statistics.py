"""No recording holds a task's statistics, so the SDK's model stands in for one."""

from datetime import UTC, datetime, timedelta

from azure.batch.models import BatchTaskStatistics

from batchgate.v1.task_pb2 import TaskStatistics
from tests.conformance.fidelity import Comparison


async def test_task_statistics_as_the_sdk_writes_them_arrive_whole(stub, stub_api):
    stats = BatchTaskStatistics(
        url="https://account.example/jobs/j/tasks/t/stats",
        start_time=datetime(2026, 1, 2, 3, 4, 5, 678901, UTC),
        last_update_time=datetime(2026, 1, 2, 4, 0, 0, 0, UTC),
        user_cpu_time=timedelta(days=2, seconds=1.5),
        kernel_cpu_time=timedelta(milliseconds=20),
        wall_clock_time=timedelta(minutes=56),
        read_iops=2**53 + 1,
        write_iops=0,
        read_io_gib=0.1234567890123456,
        write_io_gib=0.0,
        wait_time=timedelta(seconds=7),
    ).as_dict()
    assert len(stats) == len(BatchTaskStatistics.__annotations__) == len(TaskStatistics.DESCRIPTOR.fields)
    stub.answer = {"stats": stats}
    comparison = Comparison()
    comparison.check(stats, (await stub_api.GetTask(job_id="j", task_id="t")).task.stats)
    assert (comparison.values, comparison.left_out) == (len(stats), set())
