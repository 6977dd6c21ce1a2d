"""Runs one generated kernel under Oclgrind, and reads what it reports."""

import re
import subprocess
from dataclasses import dataclass

import numpy as np

from tests.differential import differences, steps

_KINDS = {
    "Invalid read": steps.READ,
    "Invalid write to read-only": steps.INPUT,
    "Invalid write": steps.WRITE,
    "Index .* exceeds static array size": differences.INDEX,
    "Invalid memory (load|store) - .* not aligned|Unaligned": steps.MISALIGNED,
    "Uninitialized|Controlflow depends on uninitialized": steps.UNSET,
    "(Read|Write)-write data race": steps.RACE,
    "Work-group divergence": steps.DIVERGENCE,
    "Work-item finished without waiting": steps.UNWAITED,
}
_FLAGS = {"input": "ro", "inout": "dump", "output": "dump noinit"}


@dataclass(frozen=True)
class Report:
    # Each kind, or the text of a message that has none, with the lines that it names.
    lines: dict[str, set[int]]
    outputs: dict[str, np.ndarray]
    log: str


def _launch_file(program, kernel):
    lines = ["kernel.cl", "generated"]
    lines += [" ".join(map(str, [*size, 1, 1][:3])) for size in (kernel.global_size, kernel.local_size)]
    for name, each in program.arguments(kernel).items():
        flags = "" if each.role == "local" else " uint" if name.startswith("table") else f" uint {_FLAGS[each.role]}"
        values = " ".join(map(str, each.words)) if each.role in ("input", "inout") else ""
        lines.append(f"<size={each.words.nbytes}{flags}> {values}")
    return "\n".join([*lines, f"<size=4 int> {kernel.number}", ""])


def run(tool, folder, program, kernel):
    (folder / "kernel.cl").write_text(program.source)
    (folder / "kernel.sim").write_text(_launch_file(program, kernel))
    # Its optimiser would remove some faults, and move others to other lines.
    options = ["--data-races", "--uninitialized", "--num-threads", "1", "--build-options", "-cl-opt-disable -w"]
    options += ["--max-errors", "1000000"]
    done = subprocess.run(
        [tool.path, *options, "kernel.sim"],
        cwd=folder,
        env=tool.environment,
        capture_output=True,
        text=True,
        timeout=120,
    )
    lines = {f"exit status {done.returncode}": set()} if done.returncode else {}
    for message in filter(str.strip, re.split(r"\n(?=\S)", done.stderr)):
        kind = next((kind for start, kind in _KINDS.items() if re.match(start, message)), message.split("\n")[0])
        lines.setdefault(kind, set()).update(map(int, re.findall(r"At line (\d+)", message)))
    outputs = {}
    for name, value in re.findall(r"^ +(\w+)\[\d+\] = (\d+)$", done.stdout, re.MULTILINE):
        outputs.setdefault(name, []).append(int(value))
    return Report(lines, {name: np.array(words, np.uint32) for name, words in outputs.items()}, done.stderr[:3000])
