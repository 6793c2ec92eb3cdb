"""python -m benchmarks [NAME...] [--quick]"""

import sys

import click
import uvloop

from benchmarks import broadcast, decoding, listing, monitoring, neighbours, streams, submitting, unary, waits
from benchmarks.rows import Benchmark
from benchmarks.sizes import FULL, QUICK

BENCHMARKS: dict[str, Benchmark] = {
    "decode": decoding.decode,
    "list": listing.list_time,
    "list-memory": listing.list_memory,
    "submit": submitting.submit,
    "get-task": unary.get_task,
    "neighbours": neighbours.neighbours,
    "broadcast": broadcast.broadcast,
    "subscribers": streams.subscribers,
    "steady-poll": streams.steady_poll,
    "snapshot": streams.snapshot,
    "whole-run": streams.whole_run,
    "idle": streams.idle,
    "cancelled": streams.cancelled,
    "stalled": streams.stalled,
    "wait-latency": waits.wait_latency,
    "wait-sharing": waits.wait_sharing,
    "wait-ranges": waits.wait_ranges,
    "pool-watch": monitoring.pool_watch,
    "scrape": monitoring.scrape,
}


@click.command(epilog=f"Names: {', '.join(BENCHMARKS)}.")
@click.argument("names", nargs=-1, type=click.Choice(list(BENCHMARKS)), metavar="[NAME]...")
@click.option("--quick", is_flag=True, help="Run at smaller sizes.")
def main(names: tuple[str, ...], quick: bool) -> None:
    """Run the named benchmarks, or all, and fail if a target is missed."""
    if sys.platform != "linux":
        raise click.ClickException("The benchmarks read memory and CPU time from Linux's /proc.")
    missed = 0
    for name in names or BENCHMARKS:
        click.secho(name, bold=True)
        for row in uvloop.run(BENCHMARKS[name](QUICK if quick else FULL)):
            click.echo(row)
            missed += row.is_missed
    if missed:
        raise click.ClickException(f"Targets missed: {missed}.")


if __name__ == "__main__":
    main()
