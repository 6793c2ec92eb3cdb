"""batchgate health."""

from contextlib import closing
from http.client import HTTPConnection, HTTPException

import click

from batchgate_server.settings import Address


@click.command()
@click.option(
    "--metrics-listen",
    envvar="BATCHGATE_METRICS_LISTEN",
    default="127.0.0.1:9464",
    show_default=True,
    metavar="HOST:PORT",
    help="The same value that the gateway was given.",
)
def health(metrics_listen: str) -> None:
    """Exit 0 if a gateway is serving, and 1 if not. Whether Batch is up does not count."""
    try:
        address = Address.parse(metrics_listen).dialled
    except ValueError as error:  # No usage error: Docker reserves a health check's exit code 2.
        raise click.ClickException(f"--metrics-listen {error}") from None
    try:
        with closing(HTTPConnection(address.host, address.port, timeout=3)) as connection:
            connection.request("GET", "/readyz")
            status = connection.getresponse().status
    except (OSError, ValueError) as error:
        raise click.ClickException(f"no gateway answers at {address}: {error}") from None
    except HTTPException:
        raise click.ClickException(f"{address} does not answer in HTTP: is it the gRPC port?") from None
    if status != 200:
        raise click.ClickException(f"the gateway at {address} is not serving")
    click.echo("serving")
