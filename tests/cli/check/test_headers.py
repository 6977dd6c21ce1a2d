"""Each project defines VALUE as 7 in the header that a compiler would find, and as something else in a decoy."""

import pytest

from app.cli.check import places

KERNEL = "\nkernel void k(global int *y) { y[0] = VALUE; }\n"
RIGHT, WRONG = "#define VALUE 7\n", "#define VALUE 1\n"
PROJECTS = {
    "beside before include_dirs": ('#include "v.h"', {"src/v.h": RIGHT, "one/v.h": WRONG}),
    "include_dirs in order": ('#include "v.h"', {"one/v.h": RIGHT, "two/v.h": WRONG}),
    "angles skip the folder": ("#include <v.h>", {"src/v.h": WRONG, "two/v.h": RIGHT}),
    "above the source": ('#include "../v.h"', {"v.h": RIGHT, "src/v.h": WRONG}),
    "nested, and up again": (
        '#include "a/b.h"',
        {"two/a/b.h": '#include "../v.h"', "two/v.h": RIGHT, "one/v.h": WRONG},
    ),
    "one name for two files": (
        '#include "v.h"\n#undef VALUE\n#include "b.h"',
        {"src/v.h": WRONG, "two/b.h": '#include "v.h"', "two/v.h": RIGHT},
    ),
    "two names for one file": (
        '#include "../one/v.h"\n#include <v.h>',
        {"one/v.h": "#pragma once\nconstant int VALUE = 7;"},
    ),
    "a cycle": ('#include "a.h"', {"src/a.h": '#pragma once\n#include "b.h"', "src/b.h": '#include "a.h"\n' + RIGHT}),
    "absent under a false condition": (
        '#ifdef _WIN32\n#include <windows.h>\n#endif\n#include "v.h"',
        {"src/v.h": RIGHT},
    ),
    "comments and splices": ('/* #include "w.h" */ # /**/ include \\\n"../v.h" // it\'s', {"v.h": RIGHT}),
    "a backslash": ('#include "a\\v.h"', {"src/a/v.h": RIGHT}),
    "named source": ('#include "source"', {"src/source": RIGHT}),
    "has_include": ('#if __has_include("../v.h") && !__has_include(<k.cl>)\n' + RIGHT + "#endif", {"v.h": ""}),
    "by a macro": ("#define Q(x) #x\n#include Q(a/v.h)", {"one/a/v.h": RIGHT}),
    "by a macro, above": ('#define H "../v.h"\n#include H', {"v.h": RIGHT, "src/v.h": WRONG}),
    "by a macro, twice": (
        '#define H "w.h"\n#include "a/each.h"\n#undef H\n#undef VALUE\n#define H "v.h"\n#include "a/each.h"',
        {"src/a/each.h": "#include H", "src/a/w.h": WRONG, "src/a/v.h": RIGHT},
    ),
    "by a macro, with a namesake": (
        '#include "v.h"\n#undef VALUE\n#include "a/b.h"',
        {"src/v.h": WRONG, "src/a/b.h": '#define H "v.h"\n#include H', "src/a/v.h": RIGHT},
    ),
}


@pytest.fixture
def project(write, check):
    def run(includes, on_disk, **rest):
        for name, text in {"one/.keep": "", "two/.keep": "", "src/k.cl": includes + KERNEL, **on_disk}.items():
            write(name, text)
        y = {"name": "y", "role": "output", "dtype": "int32", "shape": [1], "expect": {"data": [7]}}
        request = {"source_file": "src/k.cl", "include_dirs": ["one"], "options": ["-I", "two"]}
        return check(write("k.json", {**request, "global_size": [1], "args": [y], **rest}))

    return run


@pytest.mark.parametrize(("includes", "headers"), PROJECTS.values(), ids=PROJECTS)
def test_a_header_is_found_as_a_compiler_would(project, includes, headers):
    result = project(includes, headers)
    assert (result.problems, result.findings) == ([], [])


def test_one_string_of_options_may_name_a_folder(project):
    result = project("#include <v.h>", {"my dir/v.h": "#define VALUE SEVEN"}, options='-DSEVEN=7 -I "my dir"')
    assert (result.problems, result.findings) == ([], [])


def test_the_decoy_would_be_noticed(project):
    assert project('#include "v.h"', {"src/v.h": WRONG}).status == "faults"


def test_only_headers_that_are_included_are_sent(project):
    headers = {"src/v.h": RIGHT, "src/unused.h": "", "one/unused.h": ""}
    assert set(project('#include "v.h"\n// #include "unused.h"', headers).files[None]) == {"source", "v.h"}


def test_a_header_in_the_request_wins_and_may_include_files(project):
    result = project('#include "v.h"', {"src/v.h": WRONG, "one/w.h": RIGHT}, headers={"v.h": '#include "w.h"'})
    assert result.status == "clean"


@pytest.mark.parametrize(
    ("includes", "headers", "place", "said"),
    [
        ('\n#include "v.h"', {}, "src/k.cl:2:2", "'v.h' is not in src, one, two"),
        ('#define H "v.h"\n#include H', {}, "src/k.cl:2:2", "'v.h' is not in src, one, two"),
        (
            '#include "v.h"\n#include "b.h"',
            {"src/v.h": RIGHT, "one/b.h": "#include <v.h>"},
            "one/b.h:1:2",
            "not in one, two",
        ),
        ('#include "../v.h"', {"v.h": RIGHT + "int f() { return q; }"}, "v.h:2:18", "undeclared identifier 'q'"),
    ],
)
def test_a_build_error_is_placed_in_the_real_file(project, includes, headers, place, said):
    result = project(includes, headers)
    found, message = places.of_problem(result, result.problems[0])
    assert str(found) == place
    assert said in message
