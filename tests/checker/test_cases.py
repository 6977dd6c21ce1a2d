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
def test_the_fixed_twin_is_clean(service, name):
    diagnostics = diagnose(service, CASES[name]["fixed"], "bounds")
    assert (diagnostics.status, diagnostics.findings, diagnostics.not_checked) == ("clean", [], [])


@pytest.mark.parametrize("name", [name for name in CASES if name not in FOUND])
def test_a_fault_that_needs_full_is_never_called_clean_under_full(service, name):
    diagnostics = diagnose(service, CASES[name]["faulty"], "full")
    assert diagnostics.status == "incomplete"
    assert CASES[name]["expect"]["kind"] in diagnostics.not_checked[0].reason
