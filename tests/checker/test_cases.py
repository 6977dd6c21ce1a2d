"""Kernels with faults of kinds that public projects have had, and their fixed twins."""

import json
from pathlib import Path

import pytest

from schemas.base import parse
from schemas.kernel import KernelRequest

CASES = {path.stem: json.loads(path.read_text()) for path in sorted(Path(__file__).parents[1].glob("cases/*.json"))}
OF_BOUNDS = ("out_of_bounds_read", "out_of_bounds_write", "misaligned_access", "write_to_input", "barrier_divergence")
FOUND = [name for name, case in CASES.items() if case["expect"]["kind"] in OF_BOUNDS]


def diagnose(service, body, checks):
    return service.run_kernel(parse(KernelRequest, body | {"checks": checks})).diagnostics


@pytest.mark.parametrize("name", FOUND)
def test_a_fault_of_bounds_is_found_on_its_line(service, name):
    diagnostics, expected = diagnose(service, CASES[name]["faulty"], "bounds"), CASES[name]["expect"]
    assert diagnostics.status == "faults"
    assert {(f.kind, f.buffer, f.line) for f in diagnostics.findings} == {
        (expected["kind"], expected["buffer"], expected["line"])
    }


@pytest.mark.parametrize("name", CASES)
def test_full_finds_every_fault_on_its_line(service, name):
    diagnostics, expected = diagnose(service, CASES[name]["faulty"], "full"), CASES[name]["expect"]
    assert (diagnostics.status, diagnostics.not_checked) == ("faults", [])
    lines = expected["line"] if isinstance(expected["line"], list) else [expected["line"]]
    places = {(f.kind, f.buffer, f.line) for f in diagnostics.findings}
    assert places & {(expected["kind"], expected["buffer"], line) for line in lines}


@pytest.mark.parametrize("checks", ["bounds", "full"])
@pytest.mark.parametrize("name", CASES)
def test_the_fixed_twin_is_clean(service, name, checks):
    diagnostics = diagnose(service, CASES[name]["fixed"], checks)
    assert (diagnostics.status, diagnostics.findings, diagnostics.not_checked) == ("clean", [], [])
