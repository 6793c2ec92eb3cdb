"""Load, labels, early ends and pre-emptions."""

import pytest
from pydantic import ValidationError

from batchgate_server.settings import Settings
from tests.exporter.scraping import exporting
from tests.exporter.test_counters import at
from tests.support.workload import NODES_READY, job, pool, ready_job, task

LOAD = ("pool_busy_slots", "pool_queued_tasks", "pool_queued_slots")
PREEMPTIONS = "pool_preemptions_total"


async def busy_pool(api, emulator):
    await ready_job(api, emulator, nodes=2, task_slots_per_node=2)
    for name in "abcde":
        await api.CreateTask(job_id="j", task=task(name, "sleep 9999", required_slots=2))
    emulator.advance(5)


async def test_a_pools_load_counts_only_work_that_can_run(api, emulator, clock):
    await busy_pool(api, emulator)
    async with exporting(emulator, clock, jobs="") as exporter:
        assert list(map(await exporter.scrape(), LOAD)) == [4, 3, 6]
        await api.TerminateJob(job_id="j")
        emulator.advance(NODES_READY)
        assert list(map(await exporter.poll(), LOAD)) == [0, 0, 0]


async def test_a_load_that_is_out_of_date_neither_exceeds_nor_outlives_its_pool(api, emulator, clock):
    await busy_pool(api, emulator)
    async with exporting(emulator, clock, jobs="") as exporter:
        emulator.inject("error", operation="list_jobs", status=403, code="AuthenticationFailed", times=99)
        emulator.set_node_state("p", (await api.ListNodes(pool_id="p")).nodes[0].id, "unusable")
        scrape = await exporter.poll(but=["jobs", "load"])
        assert (scrape("pool_busy_slots"), scrape("pool_usable_slots")) == (2, 2)
        await exporter.until(lambda scrape: not scrape("poll_healthy", collection="load"))

        await api.DeletePool(pool_id="p")
        emulator.advance(NODES_READY)
        assert list(map(await exporter.poll(but=["jobs", "load"]), LOAD)) == [None] * 3


async def test_chosen_metadata_becomes_labels_and_stays_text(api, emulator, clock):
    items = [
        ("TEAM", 'a"} 1\n\\n é'),
        ("team", "second"),
        ("Cost Center", "x" * 10_000),
        ("job", "\x1b[2J\r\x00"),
        ("pool_id", "mine"),
        ("__name__", "n"),
        ("other", "unchosen"),
    ]
    metadata = [{"name": name, "value": value} for name, value in items]
    await api.CreatePool(pool=pool(vm_size="STANDARD_D2S_V3", metadata=metadata))
    await api.CreateJob(job=job(metadata=metadata))
    chosen = "Team, cost center,job,pool_id,__name__,absent,team,"
    async with exporting(emulator, clock, export_labels=chosen) as exporter:
        scrape = await exporter.scrape()
    labels = {
        "account": "default",
        "pool_id": "p",
        "team": 'a"} 1\n\\n é',
        "cost_center": "x" * 128,
        "metadata_job": "\ufffd[2J\ufffd\ufffd",
        "metadata_pool_id": "mine",
        "name": "n",
    }
    assert [each.labels for each in scrape.select("pool_info")] == [labels | {"vm_size": "standard_d2s_v3"}]
    assert [each.labels for each in scrape.select("job_info")] == [labels | {"job_id": "j"}]


@pytest.mark.parametrize(
    ("names", "problem"),
    [("a-b,a.b", "both be the label a_b"), (["job", "metadata_job"], "both be"), ("--", "needs a letter")],
)
def test_names_that_give_no_label_of_their_own_are_refused(names, problem):
    with pytest.raises(ValidationError, match=problem):
        Settings(export_labels=names)


@pytest.mark.parametrize("typed", ['"{}, {}"\r', '"{}","{}"', "'{}', '{}'", '["{}", "{}"]'])
def test_names_in_the_environment_may_keep_their_quotes(monkeypatch, typed):
    monkeypatch.setenv("BATCHGATE_EXPORT_LABELS", typed.format("Team", "cost center"))
    monkeypatch.setenv("BATCHGATE_EXPORT_JOBS", typed.format("[ab]-*", "run[12]"))
    assert Settings().export_labels == ("team", "cost center")
    assert Settings().export_jobs == ("[ab]-*", "run[12]")


async def test_only_a_job_that_ended_early_has_a_reason(stub, clock):
    ends = {
        "fine": {"terminateReason": "AllTasksComplete"},
        "quota": {"terminateReason": "other", "schedulingError": {"code": "QuotaReached"}},
        "stopped": {"terminateReason": "why " * 1000},
    }
    jobs = [{"id": name, "state": "completed", "executionInfo": info} for name, info in ends.items()]
    stub.answer = lambda seen: {"value": jobs if seen.path == "/jobs" else [], "taskCounts": {}}
    async with exporting(stub, clock, jobs="") as exporter:
        ended = (await exporter.scrape()).select("job_ended_early")
    assert {each.labels["job_id"]: (each.labels["reason"], each.value) for each in ended} == {
        "quota": ("QuotaReached", 1),
        "stopped": ("why " * 32, 1),
    }


class SpotPool:
    """Answers for an account with one pool of two Spot nodes."""

    def __init__(self, stub):
        self.preempted = {}  # When each such node was pre-empted.
        stub.answer = lambda seen: self._answers()[seen.path]

    def _answers(self):
        pool = {"id": "P", "creationTime": at(0)}
        nodes = [
            {
                "id": name,
                "state": "preempted" if name in self.preempted else "idle",
                "stateTransitionTime": at(self.preempted.get(name, 0)),
            }
            for name in "ab"
        ]
        counts = {"poolId": "P", "lowPriority": {"preempted": len(self.preempted)}}
        lists = {"/pools": [pool], "/nodecounts": [counts], "/jobs": [], "/pools/P/nodes": nodes}
        return {"/pools/P": pool} | {path: {"value": items} for path, items in lists.items()}


# The pre-empted nodes at the start; then those of each poll, with the total that must show.
PREEMPTED = {
    "one that lasts": ({}, ({"a": 1}, 1), ({"a": 1}, 1)),
    "one from before the start": ({"a": 1}, ({"a": 1}, 0), ({"a": 1, "b": 2}, 1)),
    "one node restored as another goes": ({}, ({"a": 1}, 1), ({"b": 2}, 2)),
    "one node restored and taken again": ({}, ({"a": 1}, 1), ({"a": 3}, 2)),
    "a stale read after a restoration": ({}, ({"a": 1}, 1), ({}, 1), ({}, 1), ({"a": 1}, 1), ({"a": 2}, 2)),
}


@pytest.mark.parametrize("name", PREEMPTED)
async def test_each_preemption_is_counted_once(stub, clock, name):
    batch = SpotPool(stub)
    batch.preempted, *polls = PREEMPTED[name]
    async with exporting(stub, clock) as exporter:
        assert (await exporter.scrape())(PREEMPTIONS, pool_id="p") == 0
        for batch.preempted, total in polls:
            assert (await exporter.poll())(PREEMPTIONS) == total


async def test_an_idle_pools_nodes_are_listed_only_while_one_is_preempted(stub, clock):
    batch = SpotPool(stub)
    batch.preempted = {"a": 1}
    async with exporting(stub, clock) as exporter:
        assert (await exporter.scrape())("poll_healthy", collection="nodes", pool_id="p") == 1
        batch.preempted = {}
        for _ in range(3):
            stub.requests.clear()
            scrape = await exporter.poll()
    assert scrape("poll_healthy", collection="nodes") is None
    assert {seen.path for seen in stub.requests} == {"/pools", "/nodecounts", "/jobs"}
