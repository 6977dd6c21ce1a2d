"""What `fencepost devices` prints."""

from collections.abc import Iterator, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from app.drivers import intel
from app.workers.discovery import DeviceInfo
from app.workers.trust import Trust


def chosen(devices: Sequence[DeviceInfo], selector: str) -> list[DeviceInfo]:
    fetched = [info for info in devices if selector == intel.NAME and intel.is_seen_in(info.environment)]
    return fetched or [info for info in devices if info.answers_to(selector)]


def _state(info: DeviceInfo) -> str:
    if info.problem or not (info.trust and info.trust.missed):
        return info.problem or "usable"
    if not info.trust.found["bounds"]:
        return f"not fit for checked kernels: {info.trust.missed[0].cause}"
    if not info.trust.found["full"] and all(miss.checks == "full" for miss in info.trust.missed):
        return f"usable with bounds, but not with full: {info.trust.missed[0].cause}"
    return f"usable, but not trusted to find {', '.join(dict.fromkeys(miss.kind for miss in info.trust.missed))}"


def _verdicts(trust: Trust) -> Iterator[str]:
    for checks, kinds in trust.found.items():
        yield f"  {checks} finds {', '.join(kinds) or 'nothing'}"
        missed = [miss for miss in trust.missed if miss.checks == checks]
        for cause in dict.fromkeys(miss.cause for miss in missed):
            yield f"  {checks} is not trusted for {', '.join(m.kind for m in missed if m.cause == cause)}: {cause}"


def show(devices: Sequence[DeviceInfo], with_trust: bool) -> None:
    console = Console()
    console.width = console.width if console.is_terminal else 1000
    table = Table("id", "name", "type", "platform", "state", box=None)
    for info in devices:
        table.add_row(
            *map(Text, (str(info.id), info.name, info.type, f"{info.platform} ({info.version})", _state(info)))
        )
    if devices:
        console.print(table)
    for info in devices:
        if with_trust and info.trust:
            console.print(Text("\n".join([f"\nDevice {info.id}, {info.name}:", *_verdicts(info.trust)])))
