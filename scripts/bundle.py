"""Puts PoCL and the C library of `fencepost run` beside the installed package, for the container image."""

import shutil
import sys

from app.capture import library
from app.drivers import BUNDLE, pocl

if __name__ == "__main__":
    pocl.fetch(BUNDLE)
    for downloads in ("packages", "repodata"):
        shutil.rmtree(BUNDLE / downloads)
    sys.exit(library.compile_library(["cc"], library.PREBUILT))
