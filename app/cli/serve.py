"""The body of `fencepost serve`."""

import contextlib
import logging
import socket
from pathlib import Path

import typer

from app import logs
from app.cli.flags import fail
from app.server import HttpServer
from app.settings import Settings, is_loopback, misspellings
from app.workers.devices import Devices
from schemas.errors import Refusal


def _check_folder(models: Path) -> None:
    """One that is not there yet is made by the first upload."""
    try:
        with contextlib.suppress(FileNotFoundError):
            next(models.iterdir(), None)
    except OSError as error:
        fail(f"cannot read the folder of models {models}: {error.strerror}; choose another with --models")


def _listen(settings: Settings) -> socket.socket:
    """Binds before the slow search for devices, so that a port in use is reported at once."""
    if not (is_loopback(settings.host) or settings.needs_key or settings.insecure_no_key):
        fail(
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
        fail(
            f"cannot listen on {settings.host}:{settings.port}: {error.strerror}; choose another with --host or --port"
        )
    return listener


def serve(settings: Settings, verbose: bool) -> None:
    logging.getLogger("fencepost").setLevel(logging.DEBUG if verbose else logging.INFO)
    logs.install(settings)
    for warning in misspellings():
        logging.getLogger("fencepost").warning("%s", warning)
    _check_folder(settings.models)
    listener = _listen(settings)
    try:
        found = Devices(settings)
    except Refusal as refusal:
        fail(str(refusal))
    with contextlib.closing(found), listener:
        try:
            server = HttpServer(settings, found)
        except Refusal as refusal:
            fail(str(refusal))
        address = f"[{settings.host}]" if ":" in settings.host else settings.host
        for info in (each.info for each in found.defaults):
            typer.echo(f"Device: {info.name} ({info.type}, {info.platform})")
        if not found.served:
            typer.echo("Device: none")
        typer.echo(f"Models: {settings.models}")
        typer.echo(f"Access: {settings.access}")
        if server.grpc_port is not None:
            typer.echo(f"gRPC:   {address}:{server.grpc_port}")
        typer.echo(f"Docs:   http://{address}:{listener.getsockname()[1]}/docs")
        server.run([listener])
