"""What no text may carry to a driver, whatever the level of checks."""

import re
from collections.abc import Sequence

from app.checker import syntax
from app.checker.builtins import INTRINSICS
from app.checker.options import CheckOptions
from app.checker.preprocessor.directives import KNOWN_PRAGMAS, begins_with
from app.checker.preprocessor.tokens import Token, build_failed, lex, outline

PREFIX = "__fp_"
_ASSEMBLY = {"asm", "__asm", "__asm__"}
# It is never passed on, since a compiler that believed it might drop a check.
ASSUME = "__builtin_assume"
HARMLESS_BUILTINS = {
    f"__builtin_{name}"
    for name in ["astype", "convertvector", "expect", "offsetof", "shufflevector", "inff", "huge_valf", "huge_val"]
}
# Others can run code unseen (cleanup, constructor), name a foreign symbol (alias) or move an object.
_ATTRIBUTES = {
    *("aligned", "packed", "endian", "ext_vector_type", "may_alias", "nosvm", "unused", "used", "deprecated"),
    *("fallthrough", "always_inline", "noinline", "flatten", "overloadable", "convergent", "noduplicate", "const"),
    *("pure", "warn_unused_result", "nothrow", "hot", "cold", "maybe_unused", "vec_type_hint", "opencl_unroll_hint"),
    *("reqd_work_group_size", "work_group_size_hint", "intel_reqd_sub_group_size", "qcom_reqd_sub_group_size"),
    *("amdgpu_num_vgpr", "amdgpu_num_sgpr", "amdgpu_flat_work_group_size", "amdgpu_waves_per_eu"),
    *("qcom_wave_pair_mode", "qcom_max_concurrent_subgroups"),
    # AMD's promise about a constant buffer's size, which clFFT makes. An access is bounded by the buffer itself.
    "max_constant_size",
}
# A line with none of these has only names, numbers and operators, and need not be cut into tokens.
_SUSPECT = re.compile(r"[^\w\s$\-+*/%&|^<>=!~?:;,.()\[\]{}]|%:|/\*|_Pragma|__has_include")


def screen_tokens(tokens: Sequence[Token], options: CheckOptions) -> None:
    refused = "cannot be checked" if options.origin == "host" else "is not allowed in a caller's kernel"
    for index, token in enumerate(tokens):
        if token.kind == "other" or token.text in ("#", "##"):
            quoted = token.text[0] in "\"'"
            message = "a quotation is never closed" if quoted else f"stray {token.text!r} outside a directive"
            raise build_failed(message, token.at)
        if token.text.startswith(PREFIX) and not (options.allows_compiler_extensions and token.text in INTRINSICS):
            raise build_failed(f"names that begin with {PREFIX} are reserved for the checker", token.at)
        if options.allows_compiler_extensions:
            continue
        if token.text in _ASSEMBLY:
            raise build_failed(f"inline assembly {refused}", token.at)
        if token.text.startswith("__builtin_") and token.text not in (*HARMLESS_BUILTINS, ASSUME):
            raise build_failed(f"{token.text} is not a built-in of OpenCL C, and {refused}", token.at)
        if token.text == "[" and index and tokens[index - 1].text == "[":
            raise build_failed("[[attributes]] are not part of OpenCL C", token.at)
    for name, span in syntax.attributes(tokens, range(len(tokens))):
        if name not in _ATTRIBUTES:
            raise build_failed(f"the attribute {name} {refused}", tokens[span[0]].at)


def screen_text(text: str) -> None:
    """Lexes the final text afresh, as the driver will, and lets through no directive but known pragmas."""
    suspects = (written for written in outline(text) if _SUSPECT.search(written))
    for line in (line for written in suspects for line in lex(f" {written}", "source")):
        is_directive = line[0].text == "#"
        rest = line[1:] if is_directive else line
        if is_directive and not begins_with(rest, [("pragma", *words) for words in KNOWN_PRAGMAS]):
            raise build_failed("a directive would reach the driver", line[0].at._replace(line=1, column=1))
        for token in rest:
            if token.kind == "other" or token.text in ("#", "##", "_Pragma", "__has_include"):
                raise build_failed(f"{token.text[:20]!r} would reach the driver", token.at._replace(line=1, column=1))
