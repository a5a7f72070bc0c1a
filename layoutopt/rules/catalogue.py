"""The rules as text, and the reason for each standard operator that has none."""

import difflib
from typing import NamedTuple

from layoutopt.errors import UsageError
from layoutopt.rules.registry import RULES

_REASONS = {
    "becomes a view of its operand, and disappears": "Transpose",
    "its layout is the target's; some have forms for other layouts": """
        AveragePool Conv ConvInteger ConvTranspose DepthToSpace GridSample LpPool MaxPool MaxRoiPool QLinearConv
        RoiAlign SpaceToDepth
    """,
    "each axis has a fixed role, and no attribute can name another": """
        AffineGrid CausalConvWithState Col2Im DeformConv GRU GroupedMatMul LSTM LinearAttention MaxUnpool
        NonMaxSuppression RNN STFT StringNormalizer StringSplit TfIdfVectorizer
    """,
    "its equation stays, unless the form `einsum_equation` is switched on": "Einsum",
    "the result depends on the order of the elements": "NonZero Unique",
    "which element gets which random number depends on the layout": """
        Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike
    """,
    "makes its result from parameters or sizes, and reads no data that has a layout": """
        BlackmanWindow Constant EyeLike HammingWindow HannWindow ImageDecoder MelWeightMatrix Range
    """,
    "its bodies are optimised, and Transposes cancel through what they capture; its operands stay": "If SequenceMap",
    "its body is optimised, and its state takes the layout that the body works in": "Loop Scan",
    "its heads may be merged or apart: see the form `merged_heads`": "Attention RotaryEmbedding",
    "what is in a sequence or an optional keeps its layout": """
        ConcatFromSequence Optional OptionalGetElement OptionalHasElement SequenceAt SequenceConstruct SequenceEmpty
        SequenceErase SequenceInsert SequenceLength
    """,
    "it becomes a Split if its pieces are taken by constant positions": "SplitToSequence",
    "packed elements keep their layout": "DequantizePacked Pack Unpack",
}
WITHOUT_RULE = {op_type: reason for reason, op_types in _REASONS.items() for op_type in op_types.split()}


class RuleText(NamedTuple):
    operator: str
    family: str
    axes: str
    follows: str


def list_rules(operator: str | None = None) -> list[RuleText]:
    """Every rule, or what there is to say about one operator. Case does not matter, and a domain may be left out."""
    rows = [RuleText(name, *rule[:3]) for name, rule in sorted(RULES.items())]
    if operator is None:
        return rows
    rows += [RuleText(name, "no rule", "", reason) for name, reason in WITHOUT_RULE.items()]
    if found := [row for row in rows if f".{row.operator}".lower().endswith(f".{operator}".lower())]:
        return found
    (nearest,) = difflib.get_close_matches(operator, [row.operator for row in rows], n=1, cutoff=0)
    raise UsageError(f"no operator `{operator}` is known; did you mean `{nearest}`?")
