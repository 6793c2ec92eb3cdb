"""batchgate health."""

import re
from contextlib import closing
from http.client import HTTPConnection, HTTPException

import click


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
    address = re.sub(r"^(?:(?:0\.0\.0\.0|\[::\])?:)?(?=\d+$)", "localhost:", metrics_listen.strip("\"' \r\n"))
    try:
        with closing(HTTPConnection(address, timeout=3)) as connection:
            connection.request("GET", "/readyz")
            status = connection.getresponse().status
    except (OSError, HTTPException, ValueError) as error:
        raise click.ClickException(f"no gateway answers at {address}: {error}") from None
    if status != 200:
        raise click.ClickException(f"the gateway at {address} is not serving")
    click.echo("serving")
