import base64
import io
import struct

import numpy as np
import pytest

from schemas.base import parse
from schemas.errors import Refusal
from schemas.tensor import Tensor

MATRIX = np.arange(6, dtype=np.int16).reshape(2, 3)


def read(files=None, **body):
    return parse(Tensor, body, files).array()


def refused(files=None, **body):
    with pytest.raises(Refusal) as caught:
        parse(Tensor, body, files)
    return caught.value


def npy(array, version=None):
    stream = io.BytesIO()
    np.lib.format.write_array(stream, array, version)
    return stream.getvalue()


@pytest.mark.parametrize(
    "values",
    [
        {"data": [[0, 1, 2], [3, 4, 5]]},
        {"data": [0, 1, 2, 3, 4, 5.0], "shape": [2, 3]},
        {"base64": base64.b64encode(struct.pack("<6h", *range(6))).decode(), "shape": [2, 3]},
        {"fill": {"kind": "arange"}, "shape": [2, 3]},
        {"file": "m"},
    ],
)
def test_every_form_gives_the_same_tensor(values):
    np.testing.assert_array_equal(read({"m": npy(MATRIX)}, dtype="int16", **values), MATRIX, strict=True)


def test_non_finite_values_are_spelled_as_strings():
    expected = np.array([np.nan, np.inf, -np.inf, 1], np.float32)
    np.testing.assert_array_equal(read(data=["NaN", "Infinity", "-Infinity", 1]), expected, strict=True)
    assert read(shape=[2], fill={"kind": "constant", "value": "-Infinity"}).tolist() == [-np.inf] * 2


@pytest.mark.parametrize(("data", "shape"), [(7, ()), ([], (0,)), ([[], []], (2, 0)), ([[[1]]], (1, 1, 1))])
def test_the_shape_follows_from_the_nesting(data, shape):
    assert read(data=data).shape == shape


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "uint32", "int64", "uint64"])
def test_an_integer_dtype_holds_exactly_its_range(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    assert read(dtype=dtype, data=[low, high]).tolist() == [low, high]
    for value in (low - 1, high + 1):
        assert f"{dtype} cannot hold {value} (element 1)" in str(refused(dtype=dtype, data=[0, value]))


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("uint8", 300),
        ("int32", 1.5),
        ("int32", "NaN"),
        ("int32", True),
        ("bool", 2),
        ("float16", 70000),
        ("float32", 1e39),
        ("float32", "nan"),
        ("float32", None),
        ("float32", {}),
    ],
)
def test_a_value_that_the_dtype_cannot_hold_is_refused(dtype, value):
    for values in ({"data": [value]}, {"shape": [1], "fill": {"kind": "constant", "value": value}}):
        error = refused(dtype=dtype, **values)
        assert error.code == "invalid_request"
        assert f"{dtype} cannot hold" in str(error)


@pytest.mark.parametrize(
    ("stored", "dtype"),
    [
        (np.int32(-1), "uint32"),
        (np.uint64(2**63), "int64"),
        (np.int16(256), "uint8"),
        (np.float32(0.5), "int32"),
        (np.float32("nan"), "int32"),
        (np.float16("-inf"), "int32"),
        (np.float16("inf"), "uint32"),
        (np.float32(2**31), "int32"),
        (np.float64(2**63), "int64"),
        (np.float64(1e300), "float32"),
        (np.int32(70000), "float16"),
    ],
)
def test_a_file_is_never_wrapped_into_another_dtype(stored, dtype):
    assert f"{dtype} cannot hold" in str(refused({"f": npy(np.array([stored]))}, file="f", dtype=dtype))


def test_a_file_is_cast_where_nothing_is_lost():
    stored = np.array([-(2.0**31), 0, 2**31 - 1])
    assert read({"f": npy(stored)}, file="f", dtype="int32").tolist() == stored.tolist()


@pytest.mark.parametrize(
    ("body", "code", "words"),
    [
        ({"data": [[1, 2], [3]]}, "shape_mismatch", "ragged"),
        ({"data": [[1], 2]}, "shape_mismatch", "ragged"),
        ({"data": [1, 2, 3], "shape": [2, 2]}, "shape_mismatch", "3 values, but shape [2,2] takes 4"),
        ({"data": [[1, 2, 3], [4, 5, 6]], "shape": [3, 2]}, "shape_mismatch", "has shape [2,3]"),
        ({"base64": "AAAA", "shape": [1]}, "shape_mismatch", "3 bytes"),
        ({"base64": "@@@@", "shape": [1]}, "invalid_request", "cannot be decoded"),
        ({"base64": "Ag==", "shape": [1], "dtype": "bool"}, "invalid_request", "bool cannot hold 2"),
        ({"base64": "AAAAAA=="}, "invalid_request", "needs a shape"),
        ({"data": [1], "fill": {"kind": "arange"}}, "invalid_request", "both data and fill"),
        ({"file": "x"}, "invalid_request", "multipart"),
        ({"shape": [-1]}, "invalid_request", "shape[0]"),
        ({"shape": [1] * 17}, "invalid_request", "16"),
        ({"shape": [2**32, 2**32]}, "limit_exceeded", "overflows"),
        ({"shape": [2**63, 0]}, "limit_exceeded", "overflows"),
        ({"shape": [257], "dtype": "uint8", "fill": {"kind": "arange"}}, "invalid_request", "reach 256"),
    ],
)
def test_a_tensor_that_contradicts_itself_is_refused_with_the_cause(body, code, words):
    error = refused(**body)
    assert error.code == code
    assert words in str(error)


@pytest.mark.parametrize("size", [7, 2**21 + 3])
@pytest.mark.parametrize(
    ("dtype", "bounds", "draw"),
    [
        ("float32", {}, lambda generator, size: generator.uniform(-1, 1, size)),
        ("float16", {"low": 2, "high": 9.5}, lambda generator, size: generator.uniform(2, 9.5, size)),
        ("int32", {}, lambda generator, size: generator.integers(0, 100, size)),
        ("uint8", {"high": 256}, lambda generator, size: generator.integers(0, 256, size)),
        ("int64", {"low": -(2**40)}, lambda generator, size: generator.integers(-(2**40), 100, size)),
    ],
)
def test_random_fill_equals_numpys(dtype, bounds, draw, size):
    filled = read(dtype=dtype, shape=[size], fill={"kind": "random", "seed": 5, **bounds})
    np.testing.assert_array_equal(filled, draw(np.random.default_rng(5), size).astype(dtype), strict=True)


def test_arange_runs_on_past_a_million_elements():
    filled = read(dtype="int32", shape=[3, 2**19], fill={"kind": "arange"})
    np.testing.assert_array_equal(filled.ravel(), np.arange(3 * 2**19))


def test_random_fill_between_two_zeros_of_either_sign_is_zero():
    assert read(shape=[2], fill={"kind": "random", "low": 0, "high": -0.0}).tolist() == [0, 0]


@pytest.mark.parametrize(
    ("dtype", "bounds", "words"),
    [
        ("uint8", {"high": 257}, "uint8 cannot hold 256"),
        ("uint8", {"low": -1}, "uint8 cannot hold -1"),
        ("int32", {"high": 2.5}, "whole numbers"),
        ("int32", {"low": 3, "high": 3}, "nothing to draw"),
        ("float32", {"low": 2}, "nothing to draw"),
        ("float16", {"high": 1e6}, "float16 cannot hold"),
        ("float64", {"low": -1.7e308, "high": 1.7e308}, "cannot span"),
        ("float32", {"low": "0"}, "must be numbers"),
    ],
)
def test_random_bounds_that_do_not_fit_are_refused(dtype, bounds, words):
    assert words in str(refused(dtype=dtype, shape=[1], fill={"kind": "random", **bounds}))


@pytest.mark.parametrize(
    "raw",
    [npy(np.asfortranarray(MATRIX)), npy(MATRIX.astype(">i2")), npy(MATRIX, (2, 0)), npy(MATRIX, (3, 0))],
    ids=["fortran", "big-endian", "version 2", "version 3"],
)
def test_a_file_gives_its_values_whatever_its_layout(raw):
    array = read({"m": raw}, file="m")
    assert (array.dtype, array.tobytes()) == (MATRIX.dtype, MATRIX.tobytes())


@pytest.mark.parametrize("array", [np.array(3.5), np.zeros((0, 4), np.uint8), np.array([True, False])])
def test_a_file_may_be_a_scalar_or_empty_or_boolean(array):
    np.testing.assert_array_equal(read({"f": npy(array)}, file="f"), array, strict=True)


def test_a_file_cut_short_anywhere_is_refused():
    raw = npy(MATRIX)
    for length in range(len(raw)):
        assert "'m'" in str(refused({"m": raw[:length]}, file="m"))


@pytest.mark.parametrize("array", [np.array([None]), np.array([1j]), np.array(["a"]), np.zeros(1, "i4,f4")])
def test_a_file_of_another_kind_of_dtype_is_refused(array):
    assert "the dtypes are" in str(refused({"f": npy(array)}, file="f"))


def test_a_header_that_claims_terabytes_is_refused_unread():
    stream = io.BytesIO()
    np.lib.format.write_array_header_1_0(stream, {"descr": "<f4", "fortran_order": False, "shape": (2**40,)})
    assert "has 0 bytes of values" in str(refused({"f": stream.getvalue()}, file="f"))


@pytest.mark.parametrize(("dtype", "value"), [("int64", 2.0**60), ("uint64", 1e19)])
def test_a_float_that_may_be_rounded_is_no_integer(dtype, value):
    assert f"{value} (element 1) may be rounded; for {dtype}, write all" in str(refused(dtype=dtype, data=[0, value]))
