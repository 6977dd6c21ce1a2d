"""The schemas of the operators that ONNX Runtime's optimisers write in place of a transformer's nodes."""

from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import Any

from onnx import TensorProto

from app.models.contrib.schema import FLOAT, INT, INTS, Typed, declare


@declare("com.microsoft.Gelu", "X", "Y")
@declare("com.microsoft.BiasGelu", "A B", "C")
@declare("com.microsoft.FastGelu", "X bias?", "Y")
@declare("com.microsoft.QuickGelu", "X", "Y", alpha=1.702)
def activation(inputs: Sequence[Typed], attributes: Mapping[str, Any]) -> list[Typed]:
    return [inputs[0]]


# The optimisers write this in the default domain, also in the opsets before ONNX defined it.
@declare("LayerNormalization", "X Scale B?", "Y Mean? InvStdDev?", axis=-1, epsilon=1e-5, stash_type=1)
def layer_normalization(inputs: Sequence[Typed], attributes: Mapping[str, Any]) -> list[Typed]:
    return [inputs[0], Typed(TensorProto.FLOAT), Typed(TensorProto.FLOAT)]


@declare(
    "com.microsoft.SkipLayerNormalization",
    "input skip gamma beta? bias?",
    "output mean? inv_std_var? input_skip_bias_sum?",
    epsilon=1e-12,
)
def skip_layer_normalization(inputs: Sequence[Typed], attributes: Mapping[str, Any]) -> list[Typed]:
    x = inputs[0]
    statistic = Typed(TensorProto.FLOAT, x.shape and [*x.shape[:-1], 1])
    return [x, statistic, statistic, x]


@declare(
    "com.microsoft.EmbedLayerNormalization",
    "input_ids segment_ids? word_embedding position_embedding segment_embedding? gamma beta mask? position_ids?",
    "output mask_index? embedding_sum?",
    epsilon=1e-12,
    mask_index_type=INT,
)
def embed_layer_normalization(inputs: Sequence[Typed], attributes: Mapping[str, Any]) -> list[Typed]:
    ids, words = inputs[0], inputs[2]
    output = words.shaped([ids.axis(0), ids.axis(1), words.axis(1)])
    return [output, Typed(TensorProto.INT32, [ids.axis(0)]), output]


@declare(
    "com.microsoft.Attention",
    "input weights bias? mask_index? past? attention_bias? past_sequence_length?",
    "output present?",
    {"num_heads": INT},
    unidirectional=0,
    do_rotary=0,
    past_present_share_buffer=0,
    mask_filter_value=-10000.0,
    qkv_hidden_sizes=INTS,
    rotary_embedding_dim=INT,
    scale=FLOAT,
)
def attention(inputs: Sequence[Typed], attributes: Mapping[str, Any]) -> list[Typed]:
    x, columns, past = inputs[0], inputs[1].axis(1), inputs[4]
    width = (attributes["qkv_hidden_sizes"] or [columns and columns // 3])[-1]
    heads, new, old = attributes["num_heads"], x.axis(1), past.axis(3) if past else 0
    total = None if new is None or old is None else new + old
    present = [2, x.axis(0), heads, total, width // heads if width and heads else None]
    return [x.shaped([x.axis(0), new, width]), x.shaped(present)]


@declare("com.microsoft.FusedMatMul", "A B", "Y", alpha=1.0, transA=0, transB=0, transBatchA=0, transBatchB=0)
def fused_matmul(inputs: Sequence[Typed], attributes: Mapping[str, Any]) -> list[Typed]:
    a, b = inputs[0].shape or (), inputs[1].shape or ()
    if min(len(a), len(b)) < 2:
        return [inputs[0].shaped(None)]
    a, b = ([*x[1:-1], x[0], x[-1]] if attributes[f"transBatch{side}"] else x for x, side in ((a, "A"), (b, "B")))
    pairs = zip_longest(a[-3::-1], b[-3::-1], fillvalue=1)
    batch = [other if one == 1 or (one is None and other != 1) else one for one, other in pairs]
    return [
        inputs[0].shaped([*batch[::-1], a[-1 if attributes["transA"] else -2], b[-2 if attributes["transB"] else -1]])
    ]
