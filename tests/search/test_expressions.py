import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.search.expressions import Expression, Undefined
from schemas.errors import Refusal


def value(text, **scope):
    return Expression.parse(text, ("where", 0), scope)(scope)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2 + 3 * n", 23),
        ("(2 + 3) * n", 35),
        ("20 - n - 3", 10),
        ("100 / n / 2", 7),
        ("-n / 2", -3),
        ("-n % 4", -3),
        ("1 << n + 1", 256),
        ("0x10 >> 2", 4),
        ("ceil_div(n, 4)", 2),
        ("round_up(ceil_div(n, 2), 3)", 6),
        ("min(n, 9, 3) + max(n, 9)", 12),
        ("(n >= 7) + (n > 7) + (n != 7) + (n == 7) + (n < 8) + (n <= 6)", 3),
        ("n > 9 && 1 / 0 || n == 7", 1),
        ("not n > 9 and n", 1),
        ("!n + 1", 1),
        ("n < 5 ? 1 : n < 9 ? 2 : 3", 2),
        ("\u00a0n\t*\n2 ", 14),
    ],
)
def test_values_are_those_of_c(text, expected):
    assert value(text, n=7) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("widht + 1", "has the unknown name 'widht'; did you mean 'width'?"),
        ("roundup(width, 4)", "calls the unknown function 'roundup'; did you mean 'round_up'?"),
        ("ceil_div(width)", "calls ceil_div, which takes 2 arguments, with 1"),
        ("width *", "ends where a number or a name should be"),
        ("", "ends where a number or a name should be"),
        ("(width", "ends where ')' should be"),
        ("width = 4", "write == to compare"),
        ("width // 4", "/ already divides integers"),
        ("1 < width < 9", "two comparisons in a row"),
        ("width * 0.5", "'0.5', which is not an integer"),
        ("010", "'010', which is not an integer"),
        ("width.real", "has 'width.real' where a number or a name should be"),
        ("len('width')", "calls the unknown function 'len'"),
        ("(" * 200 + "1" + ")" * 200, "nested more than 40 deep"),
        ("1+" * 300 + "1", "more than 500 characters"),
    ],
)
def test_a_bad_expression_is_named_with_its_cause(text, cause):
    with pytest.raises(Refusal) as raised:
        value(text, width=1)

    assert str(raised.value).startswith(f"where[0]: {text!r}"[:14])
    assert cause in str(raised.value)


@pytest.mark.parametrize("text", ["1 / n", "1 % n", "ceil_div(1, n)", "round_up(1, n)", "1 << n - 1", "1 << 99 << 99"])
def test_some_have_no_value(text):
    with pytest.raises(Undefined):
        value(text, n=0)


@given(st.lists(st.sampled_from([*"n013()+-*/%<>?:,!.é²", "min", "round_up", "and", "not", "==", "<<", " "])))
def test_any_text_has_a_value_or_a_refusal(tokens):
    try:
        assert type(value("".join(tokens), n=2)) is int
    except (Refusal, Undefined) as error:
        assert str(error)
