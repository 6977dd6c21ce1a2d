"""The flags that several commands share, and what they become."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer
from pydantic import ValidationError

from app.settings import Settings

if TYPE_CHECKING:
    from app.cli.report.options import ReportOptions

Level = StrEnum("Level", ["off", "bounds", "full"])
Severity = StrEnum("Severity", ["error", "warning"])
Format = StrEnum("Format", ["text", "json", "sarif", "junit", "html"])
Driver = StrEnum("Driver", ["intel", "pocl"])
Float = StrEnum("Float", ["float32", "float16"])
Server = Annotated[
    str | None,
    typer.Option(metavar="URL", envvar="FENCEPOST_SERVER", help="Use this server, and not this machine's devices."),
]
ApiKey = Annotated[str | None, typer.Option(metavar="KEY", envvar="FENCEPOST_API_KEY", help="The server's key.")]
Device = Annotated[
    str | None, typer.Option(help="gpu, cpu, intel, an id, or part of a name.", show_default="the best that works")
]
FailOn = Annotated[Severity, typer.Option(help="The least severity that exits with 1.")]
Form = Annotated[Format, typer.Option("--format", help="The report's format.")]
BaselinePath = Annotated[
    Path | None, typer.Option(metavar="FILE", help="List the findings that this file has as ignored.", readable=False)
]
UpdateBaseline = Annotated[bool, typer.Option("--update-baseline", help="Write what is found to the baseline.")]


def fail(message: str) -> NoReturn:
    typer.echo(f"fencepost: {message}", err=True)
    raise typer.Exit(2)


def settings_of(**flags: Any) -> Settings:
    try:
        return Settings(**{name: value for name, value in flags.items() if value is not None})
    except ValidationError as error:
        causes = ((str(each["loc"][0]), each["msg"].removeprefix("Value error, ")) for each in error.errors())
        fail("; ".join(f"FENCEPOST_{name.upper()}: {cause}" for name, cause in causes))


def reporting(
    form: Format, output: Path | None, fail_on: Severity, baseline: Path | None, update_baseline: bool
) -> "ReportOptions":
    from app.cli.report.options import ReportOptions

    file = None if output == Path("-") else output
    return ReportOptions(str(form), file, fail_on == Severity.warning, baseline, update_baseline)
