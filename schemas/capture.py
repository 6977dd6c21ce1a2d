"""The report of `fencepost run`."""

from pydantic import BaseModel, Field

from schemas.baseline import BaselineReport, Gap
from schemas.diagnostics import Checks, Finding, Status
from schemas.proofs import SiteCounts


class Frame(BaseModel, frozen=True):
    """One call on the host's stack. It has as much as the program's symbols tell."""

    function: str | None = None
    file: str | None = None
    line: int | None = None
    module: str | None = Field(None, description="The executable or library. None for a frame of Python's.")
    address: str | None = Field(None, description="Within `module`, as addr2line takes it.")

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.line else f"{self.module}+{self.address}"
        return f"{self.function} ({place})" if self.function else place


class LaunchArgument(BaseModel):
    """What a kernel's parameter was given."""

    name: str
    type: str
    value: int | float | str | list[int | float | str] | None = Field(None, description="A struct's is hexadecimal.")
    bytes: int | None = Field(None, description="Of a buffer, an image or local memory.")


class FirstLaunch(BaseModel):
    """The launch in which a finding was first met."""

    number: int = Field(description="Counted from 1, over all the program's processes.")
    global_size: list[int]
    local_size: list[int] | None = Field(None, description="None if the driver chose.")
    global_offset: list[int] | None = None
    args: list[LaunchArgument] = []


class RunFinding(Finding):
    """One site's finding, however many launches had it. Its message, count and indices are those of the first."""

    launches: int = 0
    total_count: int = Field(0, description="`count`, summed over the run.")
    first_launch: FirstLaunch | None = None
    host_stack: list[Frame] = Field([], description="Who made the call, innermost first.")
    allocated_at: list[Frame] | None = Field(None, description="Who created `buffer`.")
    saved: str | None = Field(None, description="With `--save`: a request file that `fencepost check` runs.")
    saved_apart: bool | None = Field(None, description="Arguments that overlapped have a buffer each in `saved`.")


class RunNotChecked(Gap, frozen=True):
    """One reason for which launches went unchecked, in whole or in part."""

    launches: int = 0
    host_stack: tuple[Frame, ...] = Field((), description="Who enqueued the first of them.")


class LaunchCounts(BaseModel):
    """How many launches a run had."""

    seen: int = Field(description="Those that the driver accepted.")
    checked: int


class KernelRow(BaseModel):
    """All the launches of the kernels with one name."""

    name: str
    launches: int = 0
    checked: int = 0
    kernel_ms: float = Field(0, description="Of the checked launches together. Under `off`, of the program's own.")
    sites: SiteCounts = Field(SiteCounts(), description="Of the launch in which the most were checked at run time.")


class RunReport(BaseModel):
    """What `fencepost run --format json` writes."""

    command: list[str]
    exit_code: int = Field(description="The program's own. For a signal, 128 and its number.")
    status: Status
    checks: Checks
    devices: list[str]
    launches: LaunchCounts
    findings: list[RunFinding]
    not_checked: list[RunNotChecked]
    kernels: list[KernelRow]
    baseline: BaselineReport | None = None
