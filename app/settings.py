"""The service's settings. Each is also a `FENCEPOST_*` variable."""

import ipaddress
from pathlib import Path
from typing import Annotated, Literal

from platformdirs import user_cache_path, user_data_path
from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, SecretStr
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from schemas.errors import Loc, Refusal

# A socket cannot wait for much longer than this.
LONGEST_WAIT_S = 2_000_000
Seconds = Annotated[float, Field(gt=0, le=LONGEST_WAIT_S)]


def _split(value: object) -> object:
    if isinstance(value, str) and value.lstrip().startswith("["):
        raise ValueError("give the items separated by commas, not as a JSON list")
    return value.replace(",", " ").split() if isinstance(value, str) else value


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Limits(BaseModel):
    max_body_bytes: int = Field(2**30, gt=0, description="Of a request's body.")
    max_source_bytes: int = Field(2**24, gt=0, description="Of a kernel's source and headers together.")
    max_tensor_bytes: int = Field(2**33, gt=0, description="Of all a request's tensors together.")
    max_data_elements: int = Field(2**26, gt=0, description='Of outputs returned as JSON lists (`"data"`).')
    max_nodes: int = Field(4096, gt=0, description="Of a graph.")
    max_repeat: int = Field(1000, gt=0)
    max_requests: int = Field(64, gt=0, description="Running or waiting at one time.")
    timeout_s: Seconds = Field(60, description="For a request that gives no `timeout_s`.")
    max_timeout_s: Seconds = 600
    build_timeout_s: Seconds = Field(120, description="For checking and compiling each kernel.")
    max_worker_bytes: int = Field(2**35, gt=0, description="Of the host's memory, for each worker.")

    def enforce(self, limit: str, value: float, what: str, loc: Loc = (), advice: str = "") -> None:
        if value > (allowed := getattr(self, limit)):
            message = f"{what} is {value:,}, above the limit {limit} of {allowed:,} (FENCEPOST_{limit.upper()}){advice}"
            raise Refusal.of("limit_exceeded", message, loc)


class Settings(BaseSettings, Limits):
    model_config = SettingsConfigDict(env_prefix="FENCEPOST_", env_ignore_empty=True, hide_input_in_errors=True)

    host: str = "127.0.0.1"
    port: int = Field(8000, ge=0, le=65535)
    device: Annotated[str, AfterValidator(str.lower)] | None = None
    workers: int = Field(1, ge=1, description="For each device: this many for ops, and as many for callers' kernels.")
    api_keys: Annotated[list[SecretStr], NoDecode, BeforeValidator(_split)] = []
    admin_keys: Annotated[list[SecretStr], NoDecode, BeforeValidator(_split)] = []
    allowed_origins: Annotated[list[str], NoDecode, BeforeValidator(_split)] = []
    insecure_no_key: bool = False
    confinement: Literal["required", "available", "off"] = "available"
    log_format: Literal["json", "text"] | None = Field(None, description="By default text on a terminal, else JSON.")
    models_poll_s: Seconds | None = Field(None, description="How often to look for what other servers have changed.")
    fetch_pocl: bool = True
    cache_dir: Path = Field(default_factory=lambda: user_cache_path("fencepost"))
    models: Path = Field(default_factory=lambda: user_data_path("fencepost") / "models")

    @property
    def needs_key(self) -> bool:
        return bool(self.api_keys or self.admin_keys)
