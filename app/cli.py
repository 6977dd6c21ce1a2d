"""The `fencepost` command."""

import contextlib
import logging
import socket
from typing import Annotated, Any, NoReturn

import typer
import uvicorn
from pydantic import ValidationError
from rich.console import Console
from rich.table import Table
from rich.text import Text

from app.device import pocl
from app.device.discovery import discover
from app.device.pool import Devices
from app.main import create_app
from app.settings import Settings, is_loopback
from schemas.errors import Refusal

main = typer.Typer(
    help="Runs OpenCL kernels on a real device and says exactly what they did wrong with memory.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def _fail(message: str) -> NoReturn:
    typer.echo(f"fencepost: {message}", err=True)
    raise typer.Exit(2)


def _settings(**flags: Any) -> Settings:
    try:
        return Settings(**{name: value for name, value in flags.items() if value is not None})
    except ValidationError as error:
        _fail("; ".join(f"FENCEPOST_{str(detail['loc'][0]).upper()}: {detail['msg']}" for detail in error.errors()))


def _listen(settings: Settings) -> socket.socket:
    """Binds before the slow search for devices, so that a port in use is reported at once."""
    if not (is_loopback(settings.host) or settings.needs_key or settings.insecure_no_key):
        _fail(
            f"refusing to listen on {settings.host} with no API key, since anyone who can reach it could "
            "run code on this machine; set FENCEPOST_API_KEYS, or pass --insecure-no-key"
        )
    listener = socket.socket(socket.AF_INET6 if ":" in settings.host else socket.AF_INET, proto=socket.IPPROTO_TCP)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((settings.host, settings.port))
        # Until it listens, a second server could bind the same port.
        listener.listen()
    except OSError as error:
        _fail(
            f"cannot listen on {settings.host}:{settings.port}: {error.strerror}; choose another with --host or --port"
        )
    return listener


@main.command()
def serve(
    host: Annotated[str | None, typer.Option(help="The address to listen on.", show_default="127.0.0.1")] = None,
    port: Annotated[int | None, typer.Option(help="0 picks a free one.", show_default="8000")] = None,
    device: Annotated[
        str | None,
        typer.Option(help="gpu, cpu, an id, part of a name, or none.", show_default="the best that works"),
    ] = None,
    insecure_no_key: Annotated[
        bool, typer.Option("--insecure-no-key", help="Serve beyond loopback with no key.")
    ] = False,
    verbose: Annotated[bool, typer.Option("--verbose", help="Show what workers and drivers print.")] = False,
) -> None:
    """Serve the REST API. Each option but --verbose is also a FENCEPOST_* variable."""
    settings = _settings(host=host, port=port, device=device, insecure_no_key=insecure_no_key or None)
    logging.getLogger("fencepost").setLevel(logging.DEBUG if verbose else logging.INFO)
    listener = _listen(settings)
    try:
        found = Devices(settings)
    except Refusal as refusal:
        _fail(str(refusal))
    with contextlib.closing(found), listener:
        server = uvicorn.Server(uvicorn.Config(create_app(settings, found), log_level="info", ws="none"))
        chosen = found.served[0].info if found.served else None
        address = f"[{settings.host}]" if ":" in settings.host else settings.host
        typer.echo(f"Device: {chosen.name} ({chosen.type}, {chosen.platform})" if chosen else "Device: none")
        typer.echo(f"Docs:   http://{address}:{listener.getsockname()[1]}/docs")
        with contextlib.suppress(KeyboardInterrupt):
            server.run([listener])


@main.command()
def devices() -> None:
    """List the OpenCL devices, with why any is unusable."""
    settings = _settings().model_copy(update={"device": None})
    found = discover(settings, may_fetch=False)
    table = Table("id", "name", "type", "platform", "state", box=None)
    for info in found:
        cells = (
            str(info.id),
            info.name,
            info.type,
            f"{info.platform} ({info.version})",
            info.problem or "usable",
        )
        table.add_row(*map(Text, cells))
    if found:
        console = Console()
        console.width = console.width if console.is_terminal else 1000
        console.print(table)
    if not any(info.usable for info in found):
        fetching = "; `fencepost serve` will fetch PoCL, or you can" if settings.fetch_pocl else ";"
        typer.echo(f"No OpenCL device works{fetching} {pocl.INSTALL_ADVICE}.")
        raise typer.Exit(1)
