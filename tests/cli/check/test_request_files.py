import codecs
import io
import os

import numpy as np
import pytest

from app import files
from app.cli.check import places, request_file
from tests.cli.check.samples import SHIFT, shift


def npy(array):
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


def where(result):
    return [str(places.of_finding(result, finding)) for finding in result.findings]


def test_paths_start_at_the_request_file(write, check):
    write("src/shift.cl", SHIFT)
    write("data/x 1.npy", npy(np.float32([1, 2, 3, 4])))
    write("data/y.npy", npy(np.float32([2, 3, 4, 0])))
    x, y = {"file": "..\\data\\x 1.npy"}, {"expect": {"file": "../data/y.npy"}}
    result = check(write("checks/a.json", shift(source_file="../src/shift.cl", x=x, y=y)))
    assert where(result) == ["src/shift.cl:4:12"]


@pytest.mark.parametrize("saved", [np.asfortranarray, lambda array: array.astype(">f4"), lambda a: a.T.astype(">f4").T])
def test_an_npy_file_may_have_any_order_of_axes_and_bytes(write, check, saved):
    write("x.npy", npy(saved(np.float32([[1, 2], [3, 4]]))))
    write("y.npy", npy(saved(np.float32([[1, 2], [3, 5]]))))
    result = check(write("a.json", shift(0, x={"file": "x.npy"}, y={"shape": [2, 2], "expect": {"file": "y.npy"}})))
    assert [(found.count, found.worst.index, found.worst.value) for found in result.findings] == [(1, 3, 4)]


SAVED = {
    "utf-8 with a mark": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16, big-endian": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "utf-32": lambda text: text.encode("utf-32"),
    "latin-1": lambda text: text.encode("latin-1"),
    "an ellipsis from Windows": lambda text: text.replace("é", "… ;").encode("cp1252"),
    "shift-jis": lambda text: text.replace("Déjà", "境界").encode("shift_jis"),
    "unicode's line breaks": lambda text: text.replace("é", "\u2028\x85").encode(),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "no final newline": lambda text: text.rstrip().encode(),
}


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_files_give_the_same_findings_however_they_were_saved(write, check, save):
    write("shift.h", save(SHIFT))
    write("main.cl", save('// Déjà\n#include "shift.h"\n'))
    request = write("a.json", shift(source_file="main.cl")).read_text()
    launch = "# Déjà\nmain.cl\nshift\n4 1 1\n4 1 1\n<size=16 ro fill=1>\n<size=16 fill=0>\n<size=4>\n1\n"
    for path in (write("a.json", save(request)), write("a.sim", save(launch))):
        result = check(path)
        assert where(result) == ["shift.h:4:12"], result.problems


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("text", ["", "é", "÷±§¤", 'printf("Déjà… 5 €");', "// coding: latin_1\n" + "{};" * 999 + "µ"])
def test_each_documented_encoding_gives_the_same_characters(write, encoding, text):
    assert files.read_text(write("k.cl", text.encode(encoding))) == text


def test_a_comment_in_an_unknown_encoding_moves_no_line(write):
    text = files.read_text(write("k.cl", b"// " + bytes(range(128, 256)) + b"\nint x;"))
    assert text.split("\n")[1:] == ["int x;"]


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("", "a.json: the file is empty"),
        ("[]", "must be a JSON object"),
        ('{\n"a": 1,\n// why\n}', "a.json:3:1: not valid JSON"),
        ('{"data": NaN}', "in quotes"),
        ('{"kernel": "a", "kernel": "b"}', "the key 'kernel' 2 times"),
        ('{"args": ' + "[" * 1000 + "]" * 1000 + "}", "nested too deeply"),
        ("{}".encode("utf-16-le"), "UTF-16 with no byte order mark"),
        ({"global_size": [1]}, "give either source"),
        ({"nodes": [{"name": "n", "op": "kernel"}]}, "node 'n': give either source"),
        ({"nodes": 1, "outputs": []}, "nodes must be a list of objects"),
        ({"nodes": [{"name": "n"}] * 2}, "2 nodes named 'n'"),
        ({"nodes": [], "vary": {"n": [1]}}, "vary searches only a kernel's sizes"),
        ({"op": "mull"}, "did you mean 'mul'"),
        ({"op": ["mul"]}, "is unknown"),
        ({"a": {}, "b": {}}, 'add a key such as "op"'),
        ({"fencepost_baseline": 1}, "name it with --baseline"),
        (shift(where=["n > 0"]), "where belongs to a search, which needs vary"),
        (shift(source_file="k.cl", source=""), "give either source"),
        (shift(sourcefile="k.cl"), "did you mean 'source_file'"),
        ({"source_file": "k.cl"}, "a.json:2: source_file is 'k.cl', but k.cl is no file"),
        (shift(source_file="k\0.cl"), "is no file"),
        (shift(source_file="k" * 5000), "is no file"),
        (shift(source_file=["k.cl"]), "source_file must be a path"),
        (shift(include_dirs="inc"), "include_dirs must be a list"),
        (shift(include_dirs=["inc"]), "inc, which is no folder"),
        (shift(x={"file": "a.json"}), "'a.json' is not a .npy file"),
        (shift(args={"x": 1}), "args: should be a valid list"),
        (shift(cases=[]), "one or more objects"),
        (shift(cases=[{"globalsize": [1]}]), "cases[0].globalsize: unknown key; did you mean 'global_size'"),
        (shift(cases=[{"args": [{"value": 1}]}]), "cases[0].args must be a list of objects, each with a name"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_bad_request_file_is_refused_with_its_cause(write, check, content, said):
    result = check(write("a.json", content))
    assert result.exit_code == 2
    assert said in result.problems[0].message


def test_a_pipe_is_refused_without_waiting_for_it(tmp_path, check):
    os.mkfifo(tmp_path / "a.json")
    assert "not a regular file" in check(tmp_path / "a.json").problems[0].message


def test_each_case_starts_from_the_request_and_a_bad_one_stops_no_other(write, checker):
    cases = [
        {"name": "in place", "args": [{"name": "n", "value": 0}]},
        {"args": [{"name": "x", "file": "absent.npy"}]},
        {"args": [{"name": "x", "shape": [3], "fill": {"kind": "arange"}}]},
        {},
    ]
    results = list(checker.check(write("a.json", shift(cases=cases))))
    assert [(result.case, result.status, [found.count for found in result.findings]) for result in results] == [
        ("in place", "clean", []),
        ("case 2", "error", []),
        ("case 3", "faults", [2]),
        ("case 4", "faults", [1]),
    ]


@pytest.mark.parametrize(
    ("override", "merged"),
    [
        ({"shape": [9]}, {"role": "inout", "shape": [9], "data": [1, 2]}),
        ({"shape": None, "base64": "AA=="}, {"role": "inout", "base64": "AA=="}),
        ({"role": "input"}, {"role": "input", "shape": [2], "data": [1, 2]}),
        ({"null": True}, {"null": True}),
        ({"same_as": "y"}, {"same_as": "y"}),
    ],
)
def test_a_case_overrides_an_argument_key_by_key_unless_it_changes_its_kind(write, override, merged):
    base = {"name": "x", "role": "inout", "shape": [2], "data": [1, 2]}
    path = write("a.json", {"args": [base], "cases": [{"args": [{"name": "x", **override}]}]})
    (case,) = request_file.read(path, path.read_text())
    assert case.body["args"] == [{"name": "x", **merged}]
