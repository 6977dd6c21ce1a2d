"""Installs a driver from conda-forge into the cache folder, with no root."""

import asyncio
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from app.drivers import BUNDLE

_COMPLETE = ".complete"


class FetchError(Exception):
    """A driver could not be installed. The message gives the cause, and any remedy."""


@dataclass(frozen=True)
class Prefix:
    """A conda environment in the cache folder, or the one of its name that came with the installation."""

    cache: Path
    name: str

    @property
    def path(self) -> Path:
        bundled = BUNDLE / self.name
        return bundled if (bundled / _COMPLETE).exists() else self.cache.absolute() / self.name

    @property
    def is_complete(self) -> bool:
        return (self.path / _COMPLETE).exists()

    @property
    def vendors(self) -> str:
        """The folder of its .icd files, as `OCL_ICD_VENDORS` takes it."""
        return str(self.path / "etc/OpenCL/vendors")

    def install(self, packages: Sequence[str], notice: str) -> None:
        """Prints `notice` and installs the packages, unless they are there already. Raises a FetchError."""
        try:
            self.cache.mkdir(parents=True, exist_ok=True)
            with FileLock(self.cache / f"{self.name}.lock"):
                if not self.is_complete:
                    asyncio.run(self._install(packages, notice))
                    (self.path / _COMPLETE).touch()
        except ImportError:
            raise FetchError("that takes the extra `cpu`: pip install py-rattler") from None
        except Exception as error:  # Rattler's errors share no base class.
            raise FetchError(f"{error} (the folder is {self.cache}, which FENCEPOST_CACHE_DIR names)") from None

    async def _install(self, packages: Sequence[str], notice: str) -> None:
        import rattler

        print(notice, file=sys.stderr, flush=True)
        shutil.rmtree(self.path, ignore_errors=True)
        records = await rattler.solve(
            ["conda-forge"],
            packages,
            gateway=rattler.Gateway(cache_dir=self.cache / "repodata"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, self.path, cache_dir=self.cache / "packages", show_progress=True)
