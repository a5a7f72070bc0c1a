"""Tokens that a Conv reads as an image stay a grid `[B, h, w, C]` in the layers around it, with no Reshape between."""

from layoutopt.algebra.sizes import Shape
from layoutopt.domains.channels_last import DOMAIN as CHANNELS_LAST
from layoutopt.engine import Form, Match, Node, Op, Replacement, Sketch, Stage, Value, law
from layoutopt.engine.proofs import fixed_shape, known_shape, rank, require
from layoutopt.graph.tidying import sorted_to_run
from layoutopt.rules.registry import is_pointwise


@law(
    Form("token_grid", "tokens around a Conv kept as a grid", default=False),
    Op("Reshape", "x", name="y"),
    "base=nhwc x[1,12,4] W[4,4] K[4,1,3,3]: m = MatMul(x, W)  r = Relu(m)  g = Reshape(r, [1,3,4,4])"
    "  t = Transpose<perm=[0,3,1,2]>(g)  y = Conv<group=4>(t, K)",
    stage=Stage.FINISH,
)
def token_grid(m: Match, op: Sketch) -> Replacement:
    tokens, image = sorted([m.x, m.y], key=rank)
    line, grid = known_shape(tokens), (known_shape(image)[0], *fixed_shape(image, 1))
    require((len(line), len(grid)) == (3, 4), (line[0], line[-1]) == (grid[0], grid[-1]))
    require(any(node and node.domain == CHANNELS_LAST for node in (image.producer, *m.index.readers[image])))
    region, values = dict[Node, None](), [tokens]
    for value in values:
        for node in filter(None, (value.producer, *m.index.readers[value])):
            if node not in region and _is_per_token(node, line[:-1]):
                region[node] = None
                values += [each for each in (*node.inputs, node.result) if each and _are_tokens(each, line[:-1])]
    require(region)
    entries = {v: op.reshape(v, (*grid[:-1], known_shape(v)[-1])) for v in values if v.producer not in region}
    twins = op.repeat(sorted_to_run(list(region)), entries)
    exits = [(node.result, reader) for node in region for reader in m.index.data_readers(node.result)]
    # A Reshape at the region's edge is replaced with it, so that the two do not follow each other.
    equals = {r.result if r and r.is_a("Reshape") else v: twins[v] for v, r in exits if r not in region}
    return {old: op.reshape(new, known_shape(old)) for old, new in equals.items()}


def _are_tokens(value: Value | None, tokens: Shape) -> bool:
    return bool(value and value.shape and value.shape[:-1] == tokens and isinstance(value.shape[-1], int))


def _is_per_token(node: Node, tokens: Shape) -> bool:
    if len(node.outputs) != 1 or not _are_tokens(node.outputs[0], tokens):
        return False
    if node.is_a("MatMul"):
        return _are_tokens(node.input(0), tokens) and len(node.operand(1).shape or ()) == 2
    others = [value.shape for value in node.inputs if value and not _are_tokens(value, tokens)]
    is_norm = node.is_a("LayerNormalization", "RMSNormalization") and node.attributes.get("axis", -1) == -1
    return (is_norm or is_pointwise(node)) and all(shape is not None and set(shape[:-1]) <= {1} for shape in others)
