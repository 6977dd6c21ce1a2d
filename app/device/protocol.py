"""What the server and a worker say to each other: JSON, and a descriptor of shared memory. Never a pickle."""

import os
import select
import socket
import struct
import time
from collections.abc import Callable
from typing import Annotated, Literal

from pydantic import BaseModel, Field, TypeAdapter

from app.device.confinement.policy import Confinement
from kernels.plan import DeviceTraits, Plan, Program
from schemas.diagnostics import Checks, Coverage, Finding, NotChecked, Unreached
from schemas.errors import Problem
from schemas.proofs import SiteCounts, SiteVerdict
from schemas.reply import DeviceType
from schemas.signature import Signature

# In place of a device's index: a worker that loads no driver.
NO_INDEX = -1
_LENGTH = struct.Struct("<Q")
_MAX_MESSAGE_BYTES = 2**28
_WATCH_EVERY_S = 0.05


class Listing(BaseModel, frozen=True):
    index: int
    name: str
    type: DeviceType
    platform: str
    version: str


class ListDevices(BaseModel):
    kind: Literal["list"] = "list"


class SelfTest(BaseModel):
    kind: Literal["self_test"] = "self_test"
    # The worker opens this device, and keeps it for later orders.
    index: int


class Describe(BaseModel):
    kind: Literal["describe"] = "describe"
    program: Program
    kernel: str | None


class Prove(BaseModel):
    kind: Literal["prove"] = "prove"
    plan: Plan
    device: DeviceTraits


class Job(BaseModel):
    kind: Literal["job"] = "job"
    plan: Plan
    checks: Checks
    repeat: int = 1
    # Only build and match the arguments, so that a refusal comes before any tensor is allocated.
    build_only: bool = False
    # Give each launch's time.
    profile: bool = False
    # The buffers that stay on the device afterwards, as residents under their own names.
    settles: list[str] = []
    # The key under which the worker keeps the plan, for a `Replay`.
    routine: str | None = None


class Replay(BaseModel):
    """A job whose plan the worker has kept."""

    kind: Literal["replay"] = "replay"
    routine: str
    checks: Checks
    repeat: int
    build_only: bool
    profile: bool


class Forget(BaseModel):
    kind: Literal["forget"] = "forget"
    routines: list[str]
    residents: list[str]


class Devices(BaseModel):
    kind: Literal["devices"] = "devices"
    listings: list[Listing]


class Working(BaseModel):
    kind: Literal["working"] = "working"
    traits: DeviceTraits
    extensions: list[str]
    confinement: Confinement | None = None


class Described(BaseModel):
    kind: Literal["described"] = "described"
    kernels: list[Signature]


class Proved(BaseModel):
    kind: Literal["proved"] = "proved"
    sites: SiteCounts = SiteCounts()
    verdicts: list[SiteVerdict] = []
    not_checked: list[NotChecked] = []


class Phase(BaseModel):
    """Tells the server which of its two clocks to run."""

    kind: Literal["phase"] = "phase"
    # During `launch` the driver may be compiling, on the build's clock, or the kernel may have begun.
    name: Literal["build", "launch", "run"]
    # In a graph, while a caller's kernel has the device to itself: the position of its launch.
    position: int | None = None


class Done(BaseModel):
    kind: Literal["done"] = "done"
    # The job could neither harm the worker nor see what earlier jobs left in it.
    contained: bool
    findings: list[Finding] = []
    not_checked: list[NotChecked] = []
    buffers: list[Coverage] = []
    unreached: list[Unreached] | None = None
    sites: SiteCounts | None = None
    printed: str = ""
    dropped_bytes: int = 0
    kernel_ms: float = 0
    device_ms: float = 0
    build_ms: float = 0
    launch_ms: list[float] = []


class Refused(BaseModel):
    kind: Literal["refused"] = "refused"
    problems: list[Problem] = Field(min_length=1)


Order = ListDevices | SelfTest | Describe | Prove | Job | Replay | Forget
Answer = Devices | Working | Described | Proved | Phase | Done | Refused
ORDER: TypeAdapter[Order] = TypeAdapter(Annotated[Order, Field(discriminator="kind")])
ANSWER: TypeAdapter[Answer] = TypeAdapter(Annotated[Answer, Field(discriminator="kind")])


class Channel:
    """Raises EOFError once the other side is gone, and TimeoutError past a deadline."""

    def __init__(self, connection: socket.socket, watch: Callable[[], None] = lambda: None) -> None:
        """`watch` is called often while a message with a deadline is awaited, and may end the wait by raising."""
        self._socket, self._watch = connection, watch

    def send(self, message: BaseModel, descriptor: int | None = None, timeout: float | None = None) -> None:
        body = message.model_dump_json(context={}).encode()
        self._socket.settimeout(timeout)
        socket.send_fds(self._socket, [_LENGTH.pack(len(body))], [] if descriptor is None else [descriptor])
        self._socket.sendall(body)

    def receive(self, deadline: float | None = None) -> bytes:
        (length,) = _LENGTH.unpack(self._exactly(_LENGTH.size, deadline))
        if length > _MAX_MESSAGE_BYTES:
            raise EOFError("the message is too long to be one of ours")
        return self._exactly(length, deadline)

    def has_message(self, within_s: float = 0) -> bool:
        poller = select.poll()
        poller.register(self._socket, select.POLLIN)
        return bool(poller.poll(within_s * 1000))

    def receive_with_descriptor(self) -> tuple[bytes, int | None]:
        self._socket.settimeout(None)
        head, descriptors, _, _ = socket.recv_fds(self._socket, _LENGTH.size, 1)
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        (length,) = _LENGTH.unpack(head + self._exactly(_LENGTH.size - len(head), None))
        return self._exactly(length, None), next(iter(descriptors), None)

    def _exactly(self, length: int, deadline: float | None) -> bytes:
        received = bytearray()
        while len(received) < length:
            piece = self._some(min(length - len(received), 2**20), deadline)
            if not piece:
                raise EOFError
            received += piece
        return bytes(received)

    def _some(self, most: int, deadline: float | None) -> bytes:
        if deadline is None:
            self._socket.settimeout(None)
            return self._socket.recv(most)
        while (left := deadline - time.monotonic()) > _WATCH_EVERY_S:
            self._socket.settimeout(_WATCH_EVERY_S)
            try:
                return self._socket.recv(most)
            except TimeoutError:
                self._watch()
        self._socket.settimeout(max(left, 1e-6))
        return self._socket.recv(most)

    def close(self) -> None:
        self._socket.close()
