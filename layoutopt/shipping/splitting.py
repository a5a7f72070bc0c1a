"""`split`: cuts a model into stages, checks them, and writes them with their manifest and samples."""

import json
import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from layoutopt import files, pipeline
from layoutopt.errors import ModelError, UsageError
from layoutopt.files import ModelLike, Source
from layoutopt.files.folders import check_folder, publish
from layoutopt.graph.model import Graph, Node
from layoutopt.graph.writing import write
from layoutopt.inputs import load, other_inputs
from layoutopt.interface import describe, ports
from layoutopt.interface.ports import Values
from layoutopt.interface.sample_sets import SampleSet, save_sample
from layoutopt.interface.samples import is_count
from layoutopt.passes.validity import blaming_invalid
from layoutopt.report.nodes import place_of
from layoutopt.shapes.dependence import draws
from layoutopt.shipping.chain import MANIFEST, Chain, Port, Stage
from layoutopt.shipping.chunks import Chunks, Run, find_chunks
from layoutopt.shipping.placing import Flow, by_hand, by_sizes
from layoutopt.shipping.rehearsal import feeds_of, rehearse, runner
from layoutopt.shipping.stages import stage_graphs
from layoutopt.targets.target import Target

log = logging.getLogger(__name__)


@dataclass
class _Part:
    """A stage in the making."""

    name: str
    graph: Graph
    source: Source
    why: str | None
    is_chunked: bool = False
    chunks: Chunks | None = None
    shapes: dict[str, list[int]] = field(default_factory=dict)
    samples: list[str] = field(default_factory=list)


def split(
    model: ModelLike,
    folder: str | os.PathLike[str],
    *,
    at: str | Sequence[str] = (),
    chunk: int | None = None,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    input_data: SampleSet | None = None,
    verify: bool = True,
    force: bool = False,
) -> Chain:
    """Cut a model into stages, so that the costly ones have sizes that can be fixed, and write them into `folder`.

    `at` names tensors to cut at instead. With `chunk`, a stage whose length depends on data runs in overlapping
    chunks of that length. Each sample of `input_data` checks the stages against the whole, and becomes one of each.
    """
    if chunk is not None and not (is_count(chunk) and chunk > 0):
        raise UsageError(f"--chunk is {chunk!r}; give a whole number of steps above 0")
    if chunk and not verify:
        raise UsageError("--chunk finds its overlap by running the model; drop --no-verify")
    folder, source = Path(folder), load(model, other_inputs(None, input_data))
    check_folder(folder, [MANIFEST], [source], force=force)
    interface = describe(source.proto, input_shapes=input_shapes, input_data=input_data)
    with blaming_invalid(source):
        flow = Flow(pipeline.read_graph(source, pipeline.Options(Target(), interface=interface)))
    log.info("choosing the stages")
    groups = by_hand(flow, [at] if isinstance(at, str) else at) if at else by_sizes(flow)
    with files.scratch_folder() as scratch:
        (results := scratch / "results").mkdir()
        parts = list(_write_parts(flow, groups, results))
        if chunk:
            _choose_chunked(parts, flow)
        checked_on = _rehearse(source, parts, feeds_of(source, interface), chunk or 0, results) if verify else 0
        graph, defaults = source.proto.graph, {tensor.name for tensor in source.proto.graph.initializer}
        inputs = [value.name for value in graph.input if value.name not in defaults]
        notes = ["the stages' samples come from drawn inputs; for quantising, pass real ones with --input-data"]
        notes = notes if verify and not interface.input_data else []
        chain = Chain(
            folder, inputs, [value.name for value in graph.output], list(map(_stage, parts)), checked_on, notes
        )
        _publish(chain, results, source, force)
    return chain


def _write_parts(flow: Flow, groups: Sequence[Sequence[Node]], results: Path) -> Iterator[_Part]:
    for number, (group, graph) in enumerate(zip(groups, stage_graphs(flow, groups), strict=True), 1):
        write(graph).save(path := results / f"stage{number}.onnx")
        yield _Part(path.stem, graph, files.load(path), _why_on_the_cpu(flow, group, graph))


def _why_on_the_cpu(flow: Flow, group: Sequence[Node], graph: Graph) -> str | None:
    leaving = [flow.sized[value] for value, _ in graph.main.outputs if value in flow.sized]
    if start := next((node for node in (*leaving, *group) if node in flow.starts and node in group), None):
        return f"sizes depend on data from {place_of(start)} on"
    if drawing := next(filter(draws, group), None):
        return f"{place_of(drawing)} draws random numbers"
    return None


def _choose_chunked(parts: Sequence[_Part], flow: Flow) -> None:
    """Those of the NPU whose sizes depend on data, or else its last one."""
    free = [part for part in parts if not part.why and any(_free_axes(part).values())]
    if not free:
        raise UsageError("no stage for the NPU has a free size to run in chunks; drop --chunk")
    for part in [p for p in free if any(value in flow.sized for value, _ in p.graph.main.inputs)] or free[-1:]:
        part.is_chunked = True


def _free_axes(part: _Part) -> dict[str, list[int]]:
    dims = {name: ports.dims_of(name, kind) for name, kind in ports.declared_inputs(part.source.proto).items()}
    return {name: [axis for axis, dim in enumerate(own or ()) if isinstance(dim, str)] for name, own in dims.items()}


def _rehearse(source: Source, parts: Sequence[_Part], samples: Iterable[Values], chunk: int, results: Path) -> int:
    """Returns the number of samples."""
    whole, stages = runner(source, "the model"), [(part.source, runner(part.source, part.name)) for part in parts]
    total = 0
    for feeds in samples:
        title, total = f"sample {total}", total + 1
        for part, (_, run), own in zip(parts, stages, rehearse(title, feeds, whole, stages), strict=True):
            _keep_samples(part, run, own, chunk, results)
    return total


def _keep_samples(part: _Part, run: Run, feeds: Values, chunk: int, results: Path) -> None:
    if not all(isinstance(data, np.ndarray) and data.dtype != object for data in feeds.values()):
        return  # no .npz file holds sequences or strings
    if part.is_chunked and not part.chunks:
        log.info("finding how far the chunks of %s must overlap", part.name)
        free = {name: axes for name, axes in _free_axes(part).items() if name in feeds}
        part.chunks = find_chunks(part.name, run, feeds, free, chunk)
    (results / f"{part.name}.samples").mkdir(exist_ok=True)
    for sample in [each for each, _, _ in part.chunks.cut(feeds)] if part.chunks else [feeds]:
        part.shapes = part.shapes or {name: list(data.shape) for name, data in sample.items()}
        part.samples.append(f"{part.name}.samples/{len(part.samples)}.npz")
        save_sample(sample, results / part.samples[-1])


def _stage(part: _Part) -> Stage:
    def port(info: onnx.ValueInfoProto) -> Port:
        dims = ports.dims_of(info.name, info.type)
        shape: Any = dims and [ports.UNNAMED if str(dim).startswith(ports.UNNAMED) else dim for dim in dims]
        return Port(info.name, ports.type_name(info.type), [] if dims == () else shape, part.shapes.get(info.name))

    graph, fed = part.source.proto.graph, ports.declared_inputs(part.source.proto)
    inputs, outputs = [port(info) for info in graph.input if info.name in fed], list(map(port, graph.output))
    free = list(dict.fromkeys(dim for each in inputs for dim in each.shape or () if isinstance(dim, str)))
    nodes, file = sum(node.op_type != "Constant" for node in graph.node), f"{part.name}.onnx"
    device: Any = "cpu" if part.why else "npu"
    return Stage(part.name, file, device, nodes, part.why, inputs, outputs, free, part.chunks, part.samples)


def _publish(chain: Chain, results: Path, source: Source, force: bool) -> None:
    """The samples of an earlier split go, as they would be read with the new ones."""
    old = set[str]()
    with suppress(ModelError):
        old = {name for stage in Chain.load(chain.folder).stages for name in stage.samples}
    (results / MANIFEST).write_text(json.dumps(chain.to_dict(), indent=2) + "\n", "utf-8")
    names = [path.relative_to(results).as_posix() for path in results.rglob("*") if path.is_file()]
    names.sort(key=lambda name: (name == MANIFEST, name.endswith(".onnx"), name))
    stale = [
        p for p in chain.folder.glob("stage*.samples/*.npz") if f"{p.parent.name}/{p.name}" in old.difference(names)
    ]
    check_folder(chain.folder, [f"{path.parent.name}/{path.name}" for path in stale], [source], force=force)
    publish(results, names, chain.folder, [source], force=force)
    for path in stale:
        path.unlink()
