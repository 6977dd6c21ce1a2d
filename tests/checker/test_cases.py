"""Kernels with known results, which are model-labelled: faults with their fixed twins, and what is easily missed."""

import json
import operator
from pathlib import Path

import pytest

from schemas.base import parse
from schemas.errors import Refusal
from schemas.kernel import KernelRequest
from tests.checker.statements import FULL_BUILDS


def read(pattern):
    return {path.stem: json.loads(path.read_text()) for path in sorted(Path(__file__).parents[1].glob(pattern))}


CASES, MISSED = read("cases/*.json"), read("cases/missed/*.json") | read("cases/refused/*.json")
OF_FULL = ("data_race", "uninitialized_read", "unwritten_output", "unwaited_copy")
FOUND = [name for name, case in CASES.items() if case["expect"]["kind"] not in OF_FULL]


def require_macro(service, name):
    probe = {"source": f"#ifndef {name}\n#error\n#endif\nkernel void k(void) {{}}", "global_size": [1]}
    try:
        service.run_kernel(parse(KernelRequest, probe | {"options": ["-cl-std=CL3.0"]}))
    except Refusal:
        pytest.skip("the device lacks what this kernel is about")


def diagnose(service, body, checks, options=()):
    if "memory_scope_device" in body["source"]:
        require_macro(service, "__opencl_c_atomic_scope_device")
    is_uneven = any(map(operator.mod, body["global_size"], body.get("local_size") or ()))
    if is_uneven and not service.devices.pick(None).traits.non_uniform_groups:
        pytest.skip("the device lacks non-uniform work-groups")
    changes = {"checks": checks} | ({"options": [*body.get("options", ()), *options]} if options else {})
    return service.run_kernel(parse(KernelRequest, body | changes)).diagnostics


def is_expected(finding, expected):
    """A list means any of its items, and null is not compared."""
    wanted = {
        key: value if isinstance(value, list) else [value] for key, value in expected.items() if value is not None
    }
    return all(getattr(finding, key) in values for key, values in wanted.items())


def unexpected(diagnostics, expected):
    """To compare with a case's `besides`: what `full` also finds, such as the consequences of a dropped write."""
    others = (each for each in diagnostics.findings if not (expected and is_expected(each, expected)))
    return [[each.kind, each.buffer, each.line] for each in others]


@pytest.mark.parametrize("name", FOUND)
def test_a_fault_of_bounds_is_found_on_its_line(service, name):
    diagnostics = diagnose(service, CASES[name]["faulty"], "bounds")
    assert diagnostics.status == "faults"
    assert unexpected(diagnostics, CASES[name]["expect"]) == []


@FULL_BUILDS
@pytest.mark.parametrize("name", CASES)
def test_full_finds_every_fault_on_its_line_and_no_other(service, name, options):
    diagnostics = diagnose(service, CASES[name]["faulty"], "full", options)
    assert (diagnostics.status, diagnostics.not_checked) == ("faults", [])
    assert any(is_expected(each, CASES[name]["expect"]) for each in diagnostics.findings)
    assert unexpected(diagnostics, CASES[name]["expect"]) == CASES[name].get("besides", [])


@pytest.mark.parametrize(("checks", "options"), [("bounds", []), ("full", []), ("full", ["-O2"])], ids=str)
@pytest.mark.parametrize("name", CASES)
def test_the_fixed_twin_is_clean(service, name, checks, options):
    diagnostics = diagnose(service, CASES[name]["fixed"], checks, options)
    warnings = CASES[name].get("fixed_warnings", []) if checks == "full" else []
    assert (diagnostics.status, unexpected(diagnostics, None), diagnostics.not_checked) == ("clean", warnings, [])


def lacks_feature(service, name):
    extensions = service.devices.pick(None).info.extensions
    if "sub_group" in MISSED[name]["request"]["source"]:
        return "cl_intel_required_subgroup_size" not in extensions
    if name == "branch-on-a-macro-of-the-driver":
        probe = {"source": "#ifndef __FMA__\n#error\n#endif\nkernel void k(void) {}", "global_size": [1]}
        try:
            diagnose(service, probe, "bounds")
        except Refusal:
            return True
    return False


@pytest.mark.parametrize(
    ("name", "checks"), [(name, checks) for name, case in MISSED.items() for checks in case["want"]["levels"]]
)
def test_a_kernel_that_is_easily_missed_or_refused_gets_its_verdict(service, name, checks):
    if lacks_feature(service, name):
        pytest.skip("the device lacks what this kernel is about")
    diagnostics, want = diagnose(service, MISSED[name]["request"], checks), MISSED[name]["want"]
    assert want["status"] in (None, diagnostics.status)
    expected = {key: want[key] for key in ("kind", "line") if key in want}
    assert not expected or any(is_expected(each, expected) for each in diagnostics.findings)
    # An undefined operation's result, and so what follows from it, can be the device's own.
    others = [each for each in unexpected(diagnostics, expected) if each not in MISSED[name].get("on_some_devices", ())]
    assert others == (MISSED[name].get("besides", []) if checks == "full" else [])


def test_a_barrier_that_diverges_is_counted_rightly_in_an_optimised_build(service):
    """Intel's compiler gave the local word in which a group counts a second address."""
    [finding] = diagnose(service, CASES["early-return-before-barrier"]["faulty"], "full", ["-O2"]).findings
    assert finding.message == "only 5 of a group's 8 work-items reached this barrier; it was missed 3 times"
