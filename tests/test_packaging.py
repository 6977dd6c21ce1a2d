"""An editable install reads the checkout, so only a built wheel shows a file that packaging leaves out."""

import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def wheel_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", folder]
    subprocess.run(build, cwd=ROOT, check=True)
    (path,) = folder.glob("*.whl")
    with zipfile.ZipFile(path) as wheel:
        return set(wheel.namelist())


@pytest.mark.parametrize("suffix", [".cl", ".json", ".html", ".js", ".py"])
def test_the_wheel_carries_every_file_that_the_service_reads(wheel_files, suffix):
    expected = {
        path.relative_to(ROOT).as_posix()
        for package in ("app", "kernels", "schemas")
        for path in (ROOT / package).rglob(f"*{suffix}")
    }
    assert expected
    assert expected - wheel_files == set()


def test_the_wheel_installs_no_package_but_the_service(wheel_files):
    top_level = {name.partition("/")[0] for name in wheel_files}
    assert {name for name in top_level if not name.endswith(".dist-info")} == {"app", "kernels", "schemas"}
