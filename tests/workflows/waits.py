from batchgate.v1.workflow_pb2 import ObstacleType


def wait(api, job_id="j", **target):
    return api.WaitForTasks(jobs=[{"job_id": job_id, **target}])


async def goes_on(stream, emulator):
    """The latest message, after three more polls have not ended the wait."""
    polls = emulator.requests["get_job"] + 4
    await stream.until(lambda: emulator.requests["get_job"] >= polls)
    seen = len(stream.messages)
    await stream.until(lambda: len(stream.messages) > seen)
    assert not stream.last.HasField("result")
    return stream.last


def obstacles(message):
    """The ids that each type of obstacle names."""
    return {
        ObstacleType.Name(each.type).removeprefix("OBSTACLE_TYPE_"): list(each.task_ids)
        for each in message.obstacles
    }
