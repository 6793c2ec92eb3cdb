"""batchgate emulator."""

import asyncio

import click
import structlog

from batchgate_emulator import DEFAULT_ACCOUNT, DEFAULT_KEY, Emulator
from batchgate_server.cli.process import run_until_signalled
from batchgate_server.gateway import listening_on
from batchgate_server.logs import Say
from batchgate_server.settings import ACCOUNT_VARIABLES, Address, SettingsError, check_account

log = structlog.get_logger()


@click.command()
@click.option(
    "--listen", metavar="HOST:PORT", default="127.0.0.1:10010", show_default=True, help="Where to serve."
)
@click.option(
    "--account", metavar="NAME", default=DEFAULT_ACCOUNT, show_default=True, help="The account's name."
)
@click.option(
    "--key", metavar="BASE64", help="The account's key.  [default: a well-known one; random with --run-tasks]"
)
@click.option("--demo", is_flag=True, help="Keep a workload moving, with some failures.")
@click.option("--run-tasks", is_flag=True, help="Run tasks' command lines as local processes. Loopback only.")
@click.option("--pace", is_flag=True, help="Answer as slowly as Batch is modelled to, not at once.")
def emulator(listen: str, account: str, key: str | None, demo: bool, run_tasks: bool, pace: bool) -> None:
    """Serve a local Azure Batch, for the gateway or any Batch client."""

    async def main(stop: asyncio.Event, say: Say) -> None:
        try:
            address = Address.parse(listen)
        except ValueError as error:
            raise SettingsError(f"--listen {error}") from None
        checked = check_account(
            {"endpoint": "localhost", "name": account, "key": DEFAULT_KEY if key is None else key},
            {"name": "--account", "key": "--key"},
        )
        assert checked.name
        assert checked.key
        try:
            secret = None if key is None else checked.key.get_secret_value()
            batch = Emulator(account=checked.name, key=secret, demo=demo, run_tasks=run_tasks, pace=pace)
            with listening_on(address):
                await batch.start(address.host, address.port)
        except ValueError as error:
            raise SettingsError(str(error)) from None
        try:
            log.info("serving the emulator", endpoint=batch.url, account=batch.account)
            values = {"endpoint": batch.url, "name": batch.account} | ({} if key else {"key": batch.key})
            say("\n".join(f"export {ACCOUNT_VARIABLES[name]}={value}" for name, value in values.items()))
            await stop.wait()
        finally:
            await batch.stop()

    run_until_signalled(main)
