"""`neotaxa serve`."""

import secrets
from typing import Annotated

from typer import Option

from neotaxa.base.errors import need
from neotaxa.cli import options
from neotaxa.cli.live import (
    Model,
    MovedEncoder,
    OwnClassifier,
    OwnDiscoverer,
    OwnStrategy,
    opening_options,
)


def serve_command(
    model: Model,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any that is free.")] = 8765,
    token: Annotated[
        str | None,
        Option(envvar="NEOTAXA_TOKEN", help="What every request must have. Default: a new one."),
    ] = None,
    names: Annotated[
        list[str] | None,
        Option("--allow-host", metavar="NAME", help="A further name by which it is reached."),
    ] = None,
    encoder: MovedEncoder = None,
    strategy: OwnStrategy = None,
    discoverer: OwnDiscoverer = None,
    classifier: OwnClassifier = None,
    cache: options.Cache = True,
    device: options.Device = "auto",
) -> None:
    """Review a model in the browser, and classify over HTTP."""
    for module in ("fastapi", "uvicorn"):
        need(module, "serve")

    from neotaxa.server.application import Server
    from neotaxa.server.workplace import Workplace

    work = Workplace(model, **opening_options(locals()))
    token = secrets.token_urlsafe(24) if token is None else token
    server = Server(work, host, port, token, names or ())
    print(server.link, flush=True)
    server.run()
