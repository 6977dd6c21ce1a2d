"""The server's requests to a worker, and its responses."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field, TypeAdapter

from app.sandbox.policy import Confinement
from schemas.diagnostics import Checks, Coverage, Finding, NotChecked, Unreached
from schemas.errors import Problem
from schemas.plan import DeviceTraits, Plan, Program
from schemas.proofs import SiteCounts, SiteVerdict
from schemas.reply import DeviceType, LaunchSizes
from schemas.signature import Signature

# In place of a device's index: a worker that loads no driver.
NO_INDEX = -1


class Listing(BaseModel, frozen=True):
    """A device, as its driver names it."""

    index: int
    name: str
    type: DeviceType
    platform: str
    version: str


class ListDevices(BaseModel):
    """Asks for a `DeviceList`."""

    kind: Literal["list"] = "list"


class SelfTest(BaseModel):
    """Asks whether a device builds and runs a kernel."""

    kind: Literal["self_test"] = "self_test"
    # The worker opens this device, and keeps it for later requests.
    index: int


class Describe(BaseModel):
    """Asks for the signatures of a program's kernels."""

    kind: Literal["describe"] = "describe"
    program: Program
    kernel: str | None


class Prove(BaseModel):
    """Asks what can be proved of a plan's launches, with no run."""

    kind: Literal["prove"] = "prove"
    plan: Plan
    device: DeviceTraits
    # Answer with `is_settled` alone.
    only_settles: bool = False


class Job(BaseModel):
    """Asks for a plan to be built and run. Its tensors are in the shared memory that comes with it."""

    kind: Literal["job"] = "job"
    plan: Plan
    checks: Checks
    repeat: int = 1
    # Only build and match the arguments, so that a refusal comes before any tensor is allocated.
    build_only: bool = False
    # Give each launch's time.
    profile: bool = False
    # Without `profile`, a replay may count its launches as one, gaps and all: an event takes as long as a small kernel.
    spares_events: bool = False
    # The buffers that stay on the device afterwards, as residents under their own names.
    new_residents: tuple[str, ...] = ()
    # The key of each buffer that is `carried`. One that the worker does not hold yet is allocated, and then stays.
    carried: dict[str, str] = {}
    # The slot of each input that an `Upload` has put on the device. Its place in the shared memory is not filled.
    uploaded: dict[str, int] = {}
    # The key under which the worker keeps the plan, for a `Replay`.
    cached_plan: str | None = None
    # Without it, a small launch keeps all its checks, which take less time than a proof.
    always_proves: bool = True
    # Build each kernel in the plain way: with all its checks, and with no option of ours to hurry the build.
    plain: bool = False
    # With `build_only`: stop after a few milliseconds, so that others get their turn. What is done so far is kept.
    may_pause: bool = False

    @property
    def proves(self) -> bool:
        return self.checks == "bounds" and not self.plain


class Replay(BaseModel):
    """A job whose plan the worker has kept. It starts on the clock of the run, unless it only builds."""

    kind: Literal["replay"] = "replay"
    cached_plan: str
    checks: Checks
    repeat: int
    build_only: bool
    profile: bool
    carried: dict[str, str] = {}
    uploaded: dict[str, int] = {}


class Listen(BaseModel):
    """Asks the worker to take uploads on the socket that comes with it."""

    kind: Literal["listen"] = "listen"


class Upload(BaseModel):
    """On that socket: asks for a part of the shared memory that comes with it to be copied to the device."""

    slot: int
    offset: int
    nbytes: int


class Uploaded(BaseModel):
    """The response to `Upload`."""

    succeeded: bool


class Forget(BaseModel):
    """Asks for cached plans, resident constants and carried tensors to be freed."""

    kind: Literal["forget"] = "forget"
    cached_plans: list[str]
    residents: list[str]
    carried: list[str] = []


class DeviceList(BaseModel):
    """The devices that a worker sees."""

    kind: Literal["devices"] = "devices"
    listings: list[Listing]
    # A sentence for each driver that is installed but does not load.
    load_failures: list[str] = []


class Working(BaseModel):
    """A device that has passed its self-test."""

    kind: Literal["working"] = "working"
    traits: DeviceTraits
    extensions: list[str]
    confinement: Confinement | None = None


class Described(BaseModel):
    """The response to `Describe`."""

    kind: Literal["described"] = "described"
    kernels: list[Signature]


class Proved(BaseModel):
    """The response to `Prove`."""

    kind: Literal["proved"] = "proved"
    sites: SiteCounts = SiteCounts()
    verdicts: list[SiteVerdict] = []
    not_checked: list[NotChecked] = []
    # With `only_settles`: whether a run under `bounds` would have no check left.
    is_settled: bool = False


class Phase(BaseModel):
    """Tells the server which of its two clocks to run."""

    kind: Literal["phase"] = "phase"
    # During `launch` the driver may be compiling, on the build's clock, or the kernel may have begun.
    name: Literal["build", "launch", "run"]
    # In a graph, while a caller's kernel has the device to itself: the position of its launch.
    position: int | None = None


class RunReport(BaseModel, frozen=True):
    """What a job's launches did, and how long they took."""

    kind: Literal["done"] = "done"
    # The job could neither harm the worker nor see what earlier jobs left in it.
    contained: bool
    # A job that asks for plain builds would get the same.
    is_plain: bool = True
    launch: LaunchSizes | None = None
    findings: list[Finding] = Field(default_factory=list)
    not_checked: list[NotChecked] = Field(default_factory=list)
    buffers: list[Coverage] = Field(default_factory=list)
    unreached: list[Unreached] | None = None
    sites: SiteCounts | None = None
    printed: str = ""
    dropped_bytes: int = 0
    kernel_ms: float = 0
    device_ms: float = 0
    build_ms: float = 0
    launch_ms: list[float] = Field(default_factory=list)
    # Whether the driver failed a build on the way, so that a lesser one may have run.
    build_failed: bool = False
    # The job stopped early, as `may_pause` allows, and must be sent again.
    paused: bool = False


class Refused(BaseModel):
    """The response to any request that failed."""

    kind: Literal["refused"] = "refused"
    problems: list[Problem] = Field(min_length=1)
    # Of a `GroupTooLarge`.
    most_items: int | None = Field(None, gt=0)
    build_failed: bool = False


WorkerRequest = ListDevices | SelfTest | Describe | Prove | Job | Replay | Listen | Forget
WorkerResponse = DeviceList | Working | Described | Proved | Phase | RunReport | Refused
REQUEST: TypeAdapter[WorkerRequest] = TypeAdapter(Annotated[WorkerRequest, Field(discriminator="kind")])
RESPONSE: TypeAdapter[WorkerResponse] = TypeAdapter(Annotated[WorkerResponse, Field(discriminator="kind")])
