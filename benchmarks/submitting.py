"""Submitting tasks with the Python client, beside the SDK's `create_tasks`."""

from datetime import timedelta
from typing import Any

from azure.batch import models
from azure.batch.aio import BatchClient

import batchgate
from batchgate.v1.task_pb2 import CloudTask
from benchmarks.peers.sdk import sdk_client
from benchmarks.race import Race
from benchmarks.rig import start_rig
from benchmarks.rows import Row
from benchmarks.sizes import Sizes

_CONCURRENCIES = (1, 4, 8, 16, 32, 64)


async def submit(sizes: Sizes) -> list[Row]:
    """Both have their tasks built before the clock starts."""
    (ours, theirs), race, same = tasks_for_both(sizes.submitted), Race(), []
    async with start_rig() as rig, batchgate.connect(rig.address) as client, sdk_client(rig.batch_url) as sdk:
        await client.submit("warm-up", ours[:100])
        concurrency = await _best_concurrency(sdk, theirs[: len(theirs) // 10])
        for _ in range(sizes.rounds):
            with race.timing("gateway"):
                await client.submit("render", ours)
            sent = await rig.drain("render")
            with race.timing("SDK"):
                await sdk.create_tasks("render", theirs, max_concurrency=concurrency)
            same.append(len(set(sent)) if sorted(sent) == sorted(await rig.drain("render")) else 0)
    return [
        Row("Tasks that Batch got alike from both", min(same), exactly=sizes.submitted),
        Row("The SDK's best concurrency", concurrency),
        *race.medians("s"),
        race.ratio("SDK", "gateway", at_least=3),
    ]


def tasks_for_both(count: int) -> tuple[list[CloudTask], list[models.BatchTaskCreateOptions]]:
    fields = list(map(_fields, range(count)))
    return [CloudTask(**each) for each in fields], list(map(_sdk_task, fields))


async def _best_concurrency(sdk: BatchClient, tasks: list[models.BatchTaskCreateOptions]) -> int:
    trials = Race()
    for concurrency in 2 * _CONCURRENCIES:
        with trials.timing(str(concurrency)):
            await sdk.create_tasks("warm-up", tasks, max_concurrency=concurrency)
    return min(_CONCURRENCIES, key=lambda each: min(trials.figures[str(each)]))


def _fields(number: int) -> dict[str, Any]:
    scene = f"scene-{number:07}.blend"
    return {
        "id": f"frame-{number:07}",
        "command_line": f"/bin/sh -c 'render --scene {scene} --frame {number} --out frame-{number}.exr'",
        "environment_settings": [
            {"name": "FRAME", "value": str(number)},
            {"name": "SEED", "value": str(number * 7919)},
        ],
        "resource_files": [
            {"http_url": f"https://contoso.blob.core.windows.net/scenes/{scene}", "file_path": scene}
        ],
        "constraints": {"max_wall_clock_time": timedelta(seconds=600 + number), "max_task_retry_count": 2},
    }


def _sdk_task(fields: dict[str, Any]) -> models.BatchTaskCreateOptions:
    return models.BatchTaskCreateOptions(
        id=fields["id"],
        command_line=fields["command_line"],
        environment_settings=[models.EnvironmentSetting(**each) for each in fields["environment_settings"]],
        resource_files=[models.ResourceFile(**each) for each in fields["resource_files"]],
        constraints=models.BatchTaskConstraints(**fields["constraints"]),
    )
