"""Why a result's file is larger than the original's."""

from collections import defaultdict
from collections.abc import Iterator

from layoutopt.files import Draft
from layoutopt.files.protos import all_tensors
from layoutopt.report.wording import some_of, spelled_size

_A_LOT, _NOTABLE, _NOTABLE_BYTES = 0.1, 0.05, 100_000


def growth_notes(draft: Draft, before: int, after: int) -> Iterator[str]:
    growth = after - before
    if growth < min(_A_LOT * before, max(_NOTABLE * before, _NOTABLE_BYTES)):
        return
    copies = defaultdict(list)
    for tensor, weight in draft.pending:
        copies[id(weight.origin)].append((weight.origin.name or tensor.name, weight.nbytes))
    repeated = sorted(((sum(size for _, size in group[1:]), group[0][0]) for group in copies.values()), reverse=True)
    names = [f"`{name}`" for size, name in repeated if size]
    twice, graph = sum(size for size, _ in repeated), draft.proto.ByteSize() - _graph_bytes(draft)
    causes = {
        f"{some_of(names)} {'are' if names[1:] else 'is'} stored in more than one layout": twice,
        "it has more nodes, each with its names and notes": graph,
        "it stores constants that the original computes, or weights for a faster form": growth - twice - graph,
    }
    cause = max(causes, key=causes.__getitem__)
    yield f"the file grows from {spelled_size(before)} to {spelled_size(after)}, as {cause}"


def _graph_bytes(draft: Draft) -> int:
    """Of the original, without its weights."""
    model = draft.source.proto
    return model.ByteSize() - sum(tensor.ByteSize() for tensor in all_tensors(model))
