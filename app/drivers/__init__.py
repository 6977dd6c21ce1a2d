"""Installers for the OpenCL drivers that Fencepost can fetch."""

import sys
from pathlib import Path

# What was put beside the package when it was installed, as in the container image, is not fetched or built again.
BUNDLE = Path(sys.prefix, "share/fencepost")
