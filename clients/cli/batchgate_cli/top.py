"""batchgate top."""

import asyncio
import io
import sys
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from datetime import UTC, datetime
from functools import partial
from typing import Any

import click
from rich.console import Console, Group
from rich.live import Live

import batchgate
from batchgate_cli.exits import CommandError
from batchgate_cli.options import interval_option
from batchgate_cli.remote import Remote, remote_options
from batchgate_cli.terminal import interrupt_on_sigterm
from batchgate_cli.top_frame import Board, WatchState, frame

_Watch = Callable[..., AsyncGenerator[batchgate.Snapshot[Any], None]]

_USUAL_INTERVAL = 5
_REDRAW_SECONDS = 0.5
_PIPE_WIDTH = 1000


def _split_ids(_context: click.Context, _option: click.Parameter, given: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(each.strip() for text in given for each in text.split(","))


_ids_option = partial(click.option, metavar="ID,...", multiple=True, callback=_split_ids)


@click.command()
@_ids_option("--pool", "pool_ids", help="Show only these pools. Repeatable.")
@_ids_option("--job", "job_ids", help="Show only these jobs. Repeatable.")
@click.option(
    "--load/--no-load",
    default=None,
    help="Show the pools' utilisation and backlog, which polls every job. On unless --job is given.",
)
@interval_option
@click.option("--once", is_flag=True, help="Print one frame and exit, as happens off a terminal.")
@remote_options
def top(
    remote: Remote,
    pool_ids: tuple[str, ...],
    job_ids: tuple[str, ...],
    load: bool | None,
    interval: int | None,
    once: bool,
) -> None:
    """Watch pools, their load and conditions, and jobs."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    console = Console(width=None if sys.stdout.isatty() else _PIPE_WIDTH)
    once = once or not (sys.stdout.isatty() and console.is_interactive)
    include_load = not job_ids if load is None else load
    board = Board(f"{remote.address} {remote.account}".strip(), interval or _USUAL_INTERVAL)

    async def fill(state: WatchState[Any], watch: _Watch) -> None:
        snapshots = watch(
            poll_interval=interval, on_trouble=partial(_give_up, remote) if once else state.fail
        )
        await _fill(state, snapshots, once=once)

    async def fill_loads(client: batchgate.Client) -> None:
        await board.jobs.has_figures.wait()  # If load began a poll of jobs, their watch would miss it.
        await fill(board.loads, partial(client.watch_pools, pool_ids, include_load=True))

    async def main(client: batchgate.Client) -> None:
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(fill(board.jobs, partial(client.watch_jobs, job_ids)))
                if include_load:
                    group.create_task(fill_loads(client))
                if not (include_load and once):  # Load fails with the polls of jobs. The pools must not.
                    group.create_task(fill(board.pools, partial(client.watch_pools, pool_ids)))
                if not once:
                    await _show(board, console)
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None

    interrupt_on_sigterm()
    remote.run(main)
    console.print(_draw(board, console, height=None))


def _give_up(remote: Remote, trouble: batchgate.Trouble) -> None:
    if trouble.reason == "UNAVAILABLE":
        raise remote.unreachable(trouble.message)
    raise CommandError(f"the gateway has no figures: {trouble}")


async def _fill(
    state: WatchState[Any], snapshots: AsyncGenerator[batchgate.Snapshot[Any], None], *, once: bool
) -> None:
    async with aclosing(snapshots):
        async for snapshot in snapshots:
            if not snapshot.stale:
                state.samples, state.received, state.trouble = snapshot.samples, time.monotonic(), None
                state.has_figures.set()
            if once:
                return


async def _show(board: Board, console: Console) -> None:
    with Live(console=console, screen=True, auto_refresh=False) as live:
        while True:
            live.update(_draw(board, console, console.height), refresh=True)
            await asyncio.sleep(_REDRAW_SECONDS)


def _draw(board: Board, console: Console, height: int | None) -> Group:
    lines = frame(
        board,
        console.width,
        height,
        now=datetime.now(UTC),
        monotonic=time.monotonic(),
        ascii_only=console.options.ascii_only,
    )
    return Group(*lines)
