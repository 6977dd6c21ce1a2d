"""The `fencepost` command. Each subcommand imports what it needs itself, since imports are most of its start-up."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

import typer

from app.cli.flags import (
    ApiKey,
    BaselinePath,
    Device,
    Driver,
    FailOn,
    Float,
    Form,
    Format,
    Level,
    Server,
    Severity,
    UpdateBaseline,
    fail,
    reporting,
    settings_of,
)
from app.drivers import intel, pocl
from app.workers import process
from schemas.errors import Refusal

if TYPE_CHECKING:
    from app.cli.check.runner import Client
    from schemas.diagnostics import Checks

main = typer.Typer(
    help="Runs OpenCL kernels on a real device and says exactly what they did wrong with memory.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"fencepost {version('fencepost')}")
        raise typer.Exit


@main.callback()
def _common(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    pass


@main.command()
def serve(
    host: Annotated[str | None, typer.Option(help="The address to listen on.", show_default="127.0.0.1")] = None,
    port: Annotated[int | None, typer.Option(help="0 picks a free one.", show_default="8000")] = None,
    grpc_port: Annotated[
        int | None, typer.Option(help="Also serve models over gRPC. 0 picks a free one.", show_default="none")
    ] = None,
    device: Annotated[
        str | None,
        typer.Option(help="gpu, cpu, intel, an id, part of a name, or none.", show_default="the best that works"),
    ] = None,
    models: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="The folder of models.", show_default="~/.local/share/fencepost/models", readable=False
        ),
    ] = None,
    insecure_no_key: Annotated[
        bool, typer.Option("--insecure-no-key", help="Serve beyond loopback with no key.")
    ] = False,
    verbose: Annotated[bool, typer.Option("--verbose", help="Show what workers and drivers print.")] = False,
) -> None:
    """Serve the REST API. Each option but --verbose is also a FENCEPOST_* variable."""
    settings = settings_of(
        host=host, port=port, grpc_port=grpc_port, device=device, models=models, insecure_no_key=insecure_no_key or None
    )
    from app.cli import serve

    serve.serve(settings, verbose)


@main.command()
def devices(
    fetch: Annotated[
        Driver | None,
        typer.Option(help="First fetch this driver for CPUs. Intel's is proprietary.", show_default=False),
    ] = None,
    verify: Annotated[
        bool, typer.Option("--verify", help="Run planted faults, and print what each device can be trusted for.")
    ] = False,
    device: Annotated[
        str | None, typer.Option(help="Only these: gpu, cpu, intel, an id, or part of a name.", show_default="all")
    ] = None,
) -> None:
    """List the OpenCL devices, with why any is unusable. Exit: 1 if none works, or --verify finds one wanting."""
    from app.cli import devices
    from app.workers.discovery import every_device, load_failures, none_answers

    settings = settings_of().model_copy(update={"device": None})
    if fetch:
        try:
            (intel if fetch == Driver.intel else pocl).fetch(settings.cache_dir)
        except Refusal as refusal:
            fail(str(refusal))
    found = every = every_device(settings)
    if device is not None and not (found := devices.chosen(every, device.lower())):
        fail(none_answers(every, device.lower()))
    if verify:
        typer.echo("Running planted faults and their twins, which takes about a minute for each device", err=True)
    found = [info.verified(settings, afresh=verify) for info in found]
    devices.show(found, with_trust=verify)
    if not any(info.usable for info in every):
        fetching = "; `fencepost serve` will fetch PoCL, or you can" if settings.fetch_pocl else ";"
        advice = "mend the driver that does not load" if load_failures(settings) else pocl.INSTALL_ADVICE
        typer.echo(f"No OpenCL device works{fetching} {advice}.")
    if not any(info.usable for info in found) or (verify and any(info.trust and info.trust.missed for info in found)):
        raise typer.Exit(1)


@contextlib.contextmanager
def _backend(server: str | None, api_key: str | None, device: str | None) -> Iterator["Client"]:
    backend: Client
    try:
        if server is not None:
            from app.cli.check.remote import Remote

            backend = Remote(server, api_key)
        else:
            settings = settings_of(device=device)
            if settings.device == "none":
                fail("the device is none, but a kernel needs one; name another with --device, or use --server")
            # First, so that they start while the rest is imported.
            prestarted = process.prestart_workers(settings)
            from app.cli.check.local import Local

            backend = Local(settings, prestarted)
        with contextlib.closing(backend):
            yield backend
    except Refusal as refusal:
        from app.cli.report.words import inert

        fail(inert(str(refusal)))


@main.command()
def check(
    files: Annotated[
        list[Path], typer.Argument(help="Requests (.json) or Oclgrind launch files (.sim).", readable=False)
    ],
    server: Server = None,
    api_key: ApiKey = None,
    device: Device = None,
    checks: Annotated[Level | None, typer.Option(help="The level.", show_default="each file's own, or full")] = None,
    fail_on: FailOn = Severity.error,
    form: Form = Format.text,
    output: Annotated[
        Path, typer.Option("--output", "-o", help="Write the report here, and text to stdout.", show_default=False)
    ] = Path("-"),
    baseline: BaselinePath = None,
    update_baseline: UpdateBaseline = False,
) -> None:
    """Run requests and report their memory faults. Exit: 0 clean, 1 faults, 2 could not run, 3 incomplete."""
    overrides = {key: str(value) for key, value in {"checks": checks, "device": device}.items() if value is not None}
    with _backend(server, api_key, device) as backend:
        from app.cli.check import commands
        from app.cli.check.runner import Checker

        report = reporting(form, output, fail_on, baseline, update_baseline)
        checker = Checker(backend, overrides, report.warnings_fail, form == Format.json, draws_maps=form == Format.html)
        raise typer.Exit(commands.check(checker, files, report))


@main.command(context_settings={"allow_interspersed_args": False})
def run(
    command: Annotated[list[str], typer.Argument(help="The program and its arguments, after --.", show_default=False)],
    checks: Annotated[Level, typer.Option(help="The level.")] = Level.full,
    kernel: Annotated[
        list[str] | None, typer.Option(metavar="GLOB", help="Check only the kernels with such a name.")
    ] = None,
    save: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write each faulty launch here, as a request.", readable=False)
    ] = None,
    save_all: Annotated[bool, typer.Option("--save-all", help="With --save: write every checked launch.")] = False,
    driver: Annotated[
        Driver | None, typer.Option(help="Give the program only this fetched driver.", show_default="the system's")
    ] = None,
    fail_on: FailOn = Severity.error,
    form: Form = Format.text,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write the report here, and text to stderr.", readable=False)
    ] = None,
    baseline: BaselinePath = None,
    update_baseline: UpdateBaseline = False,
) -> None:
    """Run a program and check its launches. Exit: its own if it fails, or else as for check."""
    from app.capture.options import RunOptions
    from app.cli.run import start

    if save_all and save is None:
        fail("--save-all needs a folder: give --save DIR too")
    settings = settings_of()
    options = RunOptions(cast("Checks", str(checks)), tuple(kernel or ()), save, save_all, form == Format.html)
    chosen = str(driver) if driver else intel.NAME if settings.device == intel.NAME else None
    try:
        report = reporting(form, output, fail_on, baseline, update_baseline)
        raise typer.Exit(start.run(command, settings, options, chosen, report))
    except Refusal as refusal:
        from app.cli.report.words import inert

        fail(inert(str(refusal), keep="\n"))


@main.command()
def init(
    file: Annotated[Path, typer.Argument(help="OpenCL C.", readable=False)],
    kernel: Annotated[str | None, typer.Option(help="Only this kernel.", show_default="a case for each")] = None,
    define: Annotated[list[str] | None, typer.Option("-D", metavar="NAME[=VALUE]", help="Define a macro.")] = None,
    include: Annotated[list[Path] | None, typer.Option("-I", metavar="DIR", help="Look for headers here.")] = None,
    option: Annotated[list[str] | None, typer.Option(help="Another build option, such as -cl-std=CL3.0.")] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The file to write; - is stdout.", show_default="FILE.json")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")] = False,
    server: Server = None,
    api_key: ApiKey = None,
    device: Device = None,
) -> None:
    """Write a request file for `fencepost check`, from the signatures of a file's kernels."""
    options = [*(f"-D{macro}" for macro in define or ()), *(option or ())]
    with _backend(server, api_key, device) as backend:
        from app.cli.check import commands
        from app.cli.check.runner import Checker

        checker = Checker(backend, {"device": device} if device else {})
        code = commands.init(
            checker, file, kernel=kernel, options=options, include_dirs=include or [], output=output, force=force
        )
        raise typer.Exit(code)


@main.command()
def tune(
    files: Annotated[
        list[Path] | None,
        typer.Argument(help="Bodies of gemm or conv2d (.json), or models (.onnx).", show_default=False, readable=False),
    ] = None,
    gemm: Annotated[list[str] | None, typer.Option(metavar="SHAPE", help="MxNxK, or BATCHxMxNxK.")] = None,
    conv: Annotated[
        list[str] | None, typer.Option(metavar="SHAPE", help="NxCxHxW,FILTERSxKHxKW, and perhaps ,STRIDE.")
    ] = None,
    dtype: Annotated[
        Float | None,
        typer.Option(help="Of --gemm and --conv, or of the usual shapes.", show_default="float32, or both"),
    ] = None,
    inputs: Annotated[
        list[str] | None, typer.Option("--input", metavar="NAME=SHAPE", help="A model's input, as image=1x3x224x224.")
    ] = None,
    device: Device = None,
    seconds: Annotated[float, typer.Option(help="Start no candidate after so long.")] = 300,
) -> None:
    """Find and keep the fastest kernels on this device, for the work that is named or else for some usual shapes."""
    if not seconds > 0:
        fail(f"--seconds is {seconds:g}, but must be above 0")
    settings = settings_of(device=device)
    if settings.device == "none":
        fail("the device is none, but tuning needs one; name another with --device")
    prestarted = process.prestart_workers(settings)
    from app.cli.report.words import inert
    from app.cli.tune import command
    from app.cli.tune.work import Work
    from app.workers.devices import Devices

    work = Work(gemm or (), conv or (), dtype and str(dtype), files or (), inputs or ())
    try:
        with contextlib.closing(Devices(settings, prestarted)) as found:
            raise typer.Exit(command.tune(found.pick(None), settings, work, seconds))
    except Refusal as refusal:
        fail(inert(str(refusal)))
