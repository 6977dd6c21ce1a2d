"""Short sources that would cost the preprocessor far more than their length."""

import tracemalloc

import pytest

from app.checker.preprocessor.directives import Preprocessor
from schemas.errors import Refusal

TOKENS = 20_000
SOURCES = {
    "an argument used often": ("#define F(x) " + "x " * 3000 + "\nF(" + "1 " * 3000 + ")", {}),
    "pasting": ("#define P(x) x##x\n#define F(x) P(x)\n" + "F(" * 28 + "a" + ")" * 28, {}),
    "quoting": ("#define S(x) #x\n#define F(x) S(x)\n" + "F(" * 28 + '"a"' + ")" * 28, {}),
    "a long token used often": ('#define S "' + "s" * 100_000 + '"\n' + "S " * 3000, {}),
    "a long line included often": ('#include "h"\n' * 1000, {"h": "1 " * 3000}),
    "a long chain": ("".join(f"#define M{i} M{i + 1}\n" for i in range(3000)) + "M0", {}),
    "nested calls": ("#define F(x) x\n" + "F(" * 200 + "1 " * 10_000 + ")" * 200, {}),
    "the source itself": ("1 " * 1_000_000, {}),
}


@pytest.mark.parametrize("name", SOURCES)
def test_the_limit_on_tokens_is_met_before_the_memory_is_spent(name):
    source, headers = SOURCES[name]
    tracemalloc.start()
    try:
        with pytest.raises(Refusal, match="FENCEPOST_MAX_SOURCE_TOKENS"):
            Preprocessor({}, headers, TOKENS).run(source, "source")
        assert tracemalloc.get_traced_memory()[1] < 1000 * TOKENS
    finally:
        tracemalloc.stop()
