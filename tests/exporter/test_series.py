"""What a scrape holds, with the emulator as Batch."""

import pytest

from batchgate_emulator import Emulator
from tests.exporter.scraping import INTERVAL, Exporter, exporting
from tests.support.api import account_of, serve
from tests.support.clock import until
from tests.support.watcher import Watcher
from tests.support.workload import NODES_READY, job, pool, ready_job, task

COMPLETIONS = "job_task_completions_total"


async def add_tasks(api, names, job_id="j", command_line="sleep 1"):
    for name in names:
        await api.CreateTask(job_id=job_id, task=task(str(name), command_line))


async def test_nothing_is_polled_or_exported_unless_asked_for(emulator, clock):
    async with serve(emulator, clock, metrics_listen="0") as api:
        await api.GetGatewayInfo()
        scrape = await Exporter(api, clock).scrape()
    assert (scrape("calls_total"), scrape("poll_healthy")) == (1, None)
    assert not emulator.requests


async def test_a_pool_has_nodes_slots_and_conditions(api, emulator, clock):
    await api.CreatePool(pool=pool("Render", nodes=2, target_low_priority_nodes=1, task_slots_per_node=4))
    async with exporting(emulator, clock) as exporter:
        scrape = await exporter.scrape()
        assert scrape("pool_target_nodes", account="default", pool_id="render", priority="dedicated") == 2
        assert (scrape("pool_current_nodes"), scrape("pool_usable_slots")) == (0, 0)

        emulator.advance(NODES_READY)
        nodes = (await api.ListNodes(pool_id="Render")).nodes
        emulator.set_node_state("Render", next(each.id for each in nodes if each.is_dedicated), "unusable")
        scrape = await exporter.poll()
    assert {
        (each.labels["priority"], each.labels["state"]): each.value
        for each in scrape.select("pool_nodes")
        if each.value
    } == {("dedicated", "idle"): 1, ("dedicated", "unusable"): 1, ("low_priority", "idle"): 1}
    assert (scrape("pool_current_nodes"), scrape("pool_usable_slots")) == (3, 8)
    assert scrape("pool_condition", condition="nodes_unusable") == scrape("pool_condition") == 1
    assert scrape("pool_condition", condition="resize_failed") == 0


async def test_pool_statistics_are_absent_until_batch_gives_them(api, emulator, clock):
    await api.CreatePool(pool=pool())
    async with exporting(emulator, clock) as exporter:
        assert "batchgate_pool_stats" not in (await exporter.scrape()).text
        await api.CreateJob(job=job())
        await add_tasks(api, ["t"], command_line="sleep 60")
        emulator.advance(100)
        scrape = await exporter.poll()
    stats = (await api.GetPool(pool_id="p", include_stats=True)).pool.stats
    used = stats.resource_stats
    assert scrape("pool_stats_update_timestamp_seconds") == stats.last_update_time.ToMicroseconds() / 1e6
    assert scrape("pool_stats_memory_peak_bytes") == used.peak_memory_gib * 2**30 > 0
    assert scrape("pool_stats_cpu_average_ratio") == pytest.approx(used.avg_cpu_percentage / 100)
    core_time = stats.usage_stats.dedicated_core_time
    assert int(scrape("pool_stats_dedicated_core_seconds_total")) == core_time.seconds
    assert scrape("pool_stats_disk_reads_total") == used.disk_read_iops > 0
    assert "# TYPE batchgate_pool_stats_disk_reads_total counter" in scrape.text


async def test_every_job_has_counts_and_only_the_chosen_have_counters(api, emulator, clock):
    await ready_job(api, emulator)
    for name in ("Nightly-1", "not-nightly-1"):
        await api.CreateJob(job=job(name))
    await add_tasks(api, range(4), command_line="sleep 10")
    emulator.advance(11)
    async with exporting(emulator, clock, jobs="other,NIGHTLY-*") as exporter:
        scrape = await exporter.scrape()
    counts = {each.labels["state"]: each.value for each in scrape.select("job_tasks", job_id="j")}
    assert counts == {"active": 2, "running": 1, "completed": 1}
    assert scrape("job_completed_tasks", job_id="j", result="success") == 1
    assert scrape("job_info", pool_id="p") == scrape("job_state", state="active") == 3
    assert {each.labels["job_id"] for each in scrape.select(COMPLETIONS)} == {"nightly-1"}


@pytest.mark.parametrize("job_id", ["j", "created-later"])
async def test_100_short_tasks_between_two_scrapes_are_counted(api, emulator, clock, job_id):
    await ready_job(api, emulator)
    async with exporting(emulator, clock) as exporter:
        before = await exporter.scrape()
        if job_id != "j":
            await api.CreateJob(job=job(job_id))
        for name in range(3):
            emulator.script_task(job_id, str(name), duration=1, exit_code=1)
        await add_tasks(api, range(100), job_id)
        emulator.advance(200)
        after = await exporter.poll()
    assert [after(COMPLETIONS, job_id=job_id, result=each) for each in ("success", "failure")] == [97, 3]
    assert [each("account_task_completions_total") for each in (before, after)] == [0, 100]
    tasks = (await api.ListTasks(job_id=job_id, include_stats=True)).tasks
    user = sum(each.stats.user_cpu_time.ToMicroseconds() for each in tasks) / 1e6
    assert after("job_cpu_seconds_total", job_id=job_id, mode="user") == user > 0
    assert len(after.select(job_id=job_id)) == len(before.select(job_id="j"))


async def test_the_series_of_a_deleted_pool_and_job_go_away(api, emulator, clock):
    await ready_job(api, emulator)
    await api.CreateJob(job=job("stays"))
    async with exporting(emulator, clock) as exporter:
        await add_tasks(api, range(2))
        emulator.advance(10)
        assert (await exporter.poll())(COMPLETIONS, job_id="j") == 2
        await api.DeleteJob(job_id="j")
        await api.DeletePool(pool_id="p")
        emulator.advance(NODES_READY)
        scrape = await exporter.poll()
    assert not scrape.select(job_id="j")
    assert "batchgate_pool_" not in scrape.text
    assert (scrape(COMPLETIONS, job_id="stays"), scrape("account_task_completions_total")) == (0, 2)


async def test_the_exporter_adds_no_requests_to_streams_of_the_same_collections(api, emulator, clock):
    await ready_job(api, emulator, nodes=0)  # Load would need the list of a running node.
    await add_tasks(api, range(3))

    async def cost_of_three_polls(gateway, *, is_polling):
        wish = {"poll_interval": {"seconds": INTERVAL}}
        watchers = [
            Watcher(gateway.WatchPoolStatistics(**wish)),
            Watcher(gateway.WatchJobStatistics(**wish)),
            Watcher(gateway.WatchTaskStatistics(job_id="J", **wish)),
        ]
        methods = [f"Watch{each}Statistics" for each in ("Pool", "Job", "Task")]
        await until(lambda: all(gateway.metric("batchgate_open_streams", method=each) for each in methods))
        clock.advance(INTERVAL if is_polling else 0)
        for watcher in watchers:
            await watcher.checkpoint()

        emulator.reset_counts()
        for _ in range(3):
            name = f"at-{clock.elapsed:.0f}"  # Each stream needs news, or it would send no checkpoint.
            await api.CreatePool(pool=pool(name, nodes=0))
            await add_tasks(api, [name])
            clock.advance(INTERVAL)
            for watcher in watchers:
                while not (await watcher.checkpoint()).updated:
                    pass
        return dict(emulator.requests)

    async with serve(emulator, clock) as plain:
        alone = await cost_of_three_polls(plain, is_polling=False)
    async with exporting(emulator, clock) as exporter:
        await cost_of_three_polls(exporter.api, is_polling=True)
        await exporter.settled()
    assert emulator.requests == alone
    assert alone["list_pools"] == alone["list_jobs"] == alone["list_tasks"] == 3


async def test_a_job_past_the_task_limit_stops_no_other_and_is_tried_again(api, emulator, clock):
    await ready_job(api, emulator)
    await api.CreateJob(job=job("big"))
    await add_tasks(api, range(6), "big")
    emulator.advance(10)
    async with exporting(emulator, clock, max_watched_tasks=5, but=["big"]) as exporter:
        await add_tasks(api, range(2))
        emulator.advance(10)
        scrape = await exporter.poll(but=["big"])
        assert (scrape(COMPLETIONS, job_id="j"), scrape("poll_healthy", job_id="big")) == (2, 0)
        assert scrape("job_tasks", job_id="big") == 6

        for name in range(4):
            await api.DeleteTask(job_id="big", task_id=str(name))
        async with clock.skipping_waits():
            await exporter.until(lambda scrape: scrape("poll_healthy", job_id="big"))
        assert (await exporter.scrape())(COMPLETIONS, job_id="big") == 0


async def test_a_job_past_the_limit_on_collections_stops_nothing_else(api, emulator, clock):
    await ready_job(api, emulator)
    await api.CreateJob(job=job("last"))
    async with exporting(emulator, clock, max_watched_collections=5, but=["last"]) as exporter:
        scrape = await exporter.poll(but=["last"])
    assert (scrape("poll_healthy"), scrape("poll_healthy", job_id="last")) == (4, 0)


async def test_an_outage_keeps_the_series_and_shows_their_age(api, emulator, clock):
    await ready_job(api, emulator)
    async with exporting(emulator, clock) as exporter:
        emulator.inject("error", operation="list_pools", status=403, code="AuthenticationFailed")
        await exporter.poll(but=["pools", "load"])
        await exporter.until(lambda scrape: not scrape("poll_healthy", collection="pools"))
        scrape = await exporter.scrape()
        assert (scrape("poll_age_seconds", collection="pools"), scrape("pool_usable_slots")) == (INTERVAL, 1)
        assert (await exporter.poll())("poll_healthy", collection="pools") == 1


async def test_each_account_has_its_own_series(api, emulator, clock):
    await api.CreatePool(pool=pool())
    async with (
        Emulator(speed=0) as empty,
        exporting({"east": account_of(emulator), "west": account_of(empty)}, clock, jobs="") as exporter,
    ):
        scrape = await exporter.scrape()
    assert [scrape("pool_target_nodes", account=each) for each in ("east", "west")] == [1, None]
    assert scrape("poll_healthy", account="west") == 3
    assert scrape("account_task_completions_total") is None
