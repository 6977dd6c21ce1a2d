"""A program with known faults. Its arguments are a kernel's file, and the value of `step` for each launch."""

import sys
from pathlib import Path

from host import build, empty, ints, launch, read

program = build(Path(sys.argv[1]).read_text())
for step in sys.argv[2:]:
    launch(program, "shift", 4, ints(range(4)), empty(4), int(step))
read(empty(2))
