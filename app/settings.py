"""The service's settings. Each is also a `FENCEPOST_*` variable."""

import contextlib
import ipaddress
import os
import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Annotated, Literal, Self

from platformdirs import user_cache_path, user_data_path
from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, IPvAnyNetwork, SecretStr, model_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from schemas.base import suggestion
from schemas.build_options import MAX_TOKENS

_PREFIX = "FENCEPOST_"
_LOOPBACK = [ipaddress.ip_network("127.0.0.1"), ipaddress.ip_network("::1")]
# A socket cannot wait for much longer than this.
LONGEST_WAIT_S = 2_000_000
# With less, a worker cannot load its compilers.
_LEAST_WORKER_BYTES = 2**30
SHORTEST_KEY = 16
Seconds = Annotated[float, Field(gt=0, le=LONGEST_WAIT_S)]


def _split(value: object) -> object:
    if isinstance(value, str) and value.lstrip().startswith("["):
        raise ValueError("give the items separated by commas, not as a JSON list")
    if not isinstance(value, str):
        return value
    if value and not (items := value.replace(",", " ").split()):
        raise ValueError("it is set, but lists nothing")
    return items if value else []


def _origin(text: str) -> str:
    """Normalises an origin to the way a browser writes it."""
    if not re.fullmatch(r"[a-z][a-z\d+.-]*://[^/?#@*]+", origin := text.lower().rstrip("/")):
        raise ValueError(
            f"{text!r} is not an origin; give a scheme, a host and any port, as in https://gpu.example.org"
        )
    return origin


@lru_cache(maxsize=16)
def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _group_limits(root: Path) -> Iterator[int]:
    """The memory limits of this process's cgroup and its ancestors. A container sees its own cgroup as the root."""
    for line in (root / "proc/self/cgroup").read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        mount, name = ("memory", "memory.limit_in_bytes") if controllers else ("", "memory.max")
        path = PurePosixPath(group.lstrip("/"))
        for each in (path, *path.parents):
            # Where there is no limit, the file is absent or says "max".
            with contextlib.suppress(OSError, ValueError):
                yield int((root / "sys/fs/cgroup" / mount / each / name).read_text())


def memory_bytes(root: Path = Path("/")) -> int:
    """The machine's memory, or the cgroup's limit if that is lower."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    with contextlib.suppress(OSError):
        limits += _group_limits(root)
    return min(limits)


class Limits(BaseModel):
    """The limits on a request, and on the server's time and memory."""

    max_body_bytes: int = Field(2**30, gt=0, description="Of a request's body, as sent and once inflated.")
    max_parts: int = Field(4096, gt=0, description="Of a multipart body.")
    max_json_bytes: int = Field(2**25, gt=0, description="Of a body's JSON, without its tensors' values.")
    max_json_values: int = Field(2**18, gt=0, description="In a body's JSON, without its tensors' values.")
    max_json_depth: int = Field(64, gt=0, le=1000, description="Of lists and objects inside each other.")
    max_source_bytes: int = Field(2**24, gt=0, description="Of a kernel's source and headers together.")
    max_source_tokens: int = Field(MAX_TOKENS, gt=0, description="That the preprocessor reads and makes for a kernel.")
    max_tensor_bytes: int = Field(2**33, gt=0, description="Of all a request's tensors together.")
    max_data_elements: int = Field(2**26, gt=0, description='In JSON lists (`"data"`), of a request or of a reply.')
    max_reply_bytes: int = Field(2**32, gt=0, description="Of the tensors in a reply, as bytes or as base64.")
    max_work_items: int = Field(2**36, gt=0, description="Of a launch of a caller's kernel.")
    max_nodes: int = Field(4096, gt=0, description="Of a graph.")
    max_model_nodes: int = Field(2**16, gt=0, description="Of an uploaded model, with its functions inlined.")
    max_verify_bytes: int = Field(2**30, gt=0, description="Of the tensors of an op that `verify` computes again.")
    max_host_steps: int = Field(2**34, gt=0, description="Elements that the host walks, to verify or judge indices.")
    max_ignore_rules: int = Field(1024, gt=0, description="In a request's `ignore`.")
    max_repeat: int = Field(1000, gt=0)
    max_requests: int = Field(64, gt=0, description="Running or waiting at one time.")
    timeout_s: Seconds = Field(60, description="For a request that gives no `timeout_s`.")
    max_timeout_s: Seconds = 600
    build_timeout_s: Seconds = Field(120, description="For checking and compiling all of a request's kernels.")
    transfer_timeout_s: Seconds = Field(600, description="For a body to arrive, and for a reply to be read.")
    stop_timeout_s: Seconds = Field(
        720, description="For finishing what was accepted, once the server is told to stop."
    )
    max_memory_bytes: int = Field(
        default_factory=memory_bytes, gt=0, description="For the server and its workers together."
    )
    max_worker_bytes: int = Field(2**35, gt=0, description="Of the host's memory, for each worker.")

    @model_validator(mode="after")
    def _derive_defaults(self) -> Self:
        self.timeout_s = min(self.timeout_s, self.max_timeout_s)
        derived = {
            "max_worker_bytes": min(self.max_worker_bytes, max(self.max_memory_bytes // 2, _LEAST_WORKER_BYTES)),
            "stop_timeout_s": min(self.build_timeout_s + self.max_timeout_s, LONGEST_WAIT_S),
        }
        # They stay among those that are not set, so that each node of a cluster works out its own.
        vars(self).update({name: value for name, value in derived.items() if name not in self.model_fields_set})
        return self


class Settings(BaseSettings, Limits):
    """The server's configuration: its limits, and its address, keys, devices and folders."""

    model_config = SettingsConfigDict(env_prefix=_PREFIX, env_ignore_empty=True, hide_input_in_errors=True)

    host: str = "127.0.0.1"
    port: int = Field(8000, ge=0, le=65535)
    grpc_port: int | None = Field(None, ge=0, le=65535, description="By default there is no gRPC.")
    device: Annotated[str, AfterValidator(str.lower)] | None = None
    workers: int = Field(1, ge=1, description="For each device: this many for ops, and as many for callers' kernels.")
    builders: int | None = Field(None, ge=0, description="For each device: the most processes that build for models.")
    api_keys: Annotated[list[SecretStr], NoDecode, BeforeValidator(_split)] = []
    admin_keys: Annotated[list[SecretStr], NoDecode, BeforeValidator(_split)] = []
    allowed_origins: Annotated[list[Annotated[str, AfterValidator(_origin)]], NoDecode, BeforeValidator(_split)] = []
    trusted_proxies: Annotated[list[IPvAnyNetwork], NoDecode, BeforeValidator(_split)] = _LOOPBACK
    insecure_no_key: bool = False
    allow_kernels: bool = Field(True, description="Whether callers may send kernels, on their own or in graphs.")
    allow_uploads: bool = Field(True, description="Whether callers may send or delete models' files.")
    confinement: Literal["required", "available", "off"] = "available"
    log_format: Literal["json", "text"] | None = Field(None, description="By default text on a terminal, else JSON.")
    models_poll_s: Seconds | None = Field(None, description="How often to look at the folder of models unasked.")
    fetch_pocl: bool = True
    cache_dir: Path = Field(default_factory=lambda: user_cache_path("fencepost"))
    models: Path = Field(default_factory=lambda: user_data_path("fencepost") / "models")

    @property
    def needs_key(self) -> bool:
        return bool(self.api_keys or self.admin_keys)

    @property
    def short_keys(self) -> list[str]:
        """The labels, such as `api:2`, of the keys that are short enough to guess."""
        return [
            f"{kind}:{place}"
            for kind, keys in (("api", self.api_keys), ("admin", self.admin_keys))
            for place, key in enumerate(keys, start=1)
            if len(key) < SHORTEST_KEY
        ]

    @property
    def access(self) -> str:
        """A summary of who may do what, which is printed at the start."""
        senders = "admin keys" if self.admin_keys else "any key" if self.api_keys else "anyone"
        kernels, uploads = (senders if allowed else "no one" for allowed in (self.allow_kernels, self.allow_uploads))
        users, warning = "any key" if self.needs_key else "anyone", "; confinement is off" * (self.confinement == "off")
        return f"ops and models: {users}; kernels: {kernels}; uploads: {uploads}{warning}"


def misspellings() -> list[str]:
    """A warning for each variable that looks like a setting and is none, since a misspelt guard is no guard."""
    known = [f"{_PREFIX}{name.upper()}" for name in Settings.model_fields]
    unknown = (name for name in os.environ if name.upper().startswith(_PREFIX) and name.upper() not in known)
    return [f"{name} is not a setting of the server, and is ignored; {suggestion(name, known)}" for name in unknown]
