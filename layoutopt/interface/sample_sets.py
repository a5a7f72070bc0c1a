"""Reads many samples of a model's inputs, one at a time, from files, folders or memory."""

import math
import os
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import count
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np
import onnx

from layoutopt.errors import UsageError
from layoutopt.files.atomic import blaming
from layoutopt.interface import ports
from layoutopt.interface.samples import check_samples

Feeds: TypeAlias = dict[str, np.ndarray[Any, Any]]
SampleSet: TypeAlias = str | os.PathLike[str] | Mapping[str, Any] | Iterable[Mapping[str, Any]]
"""An .npz file or a dict of stacked samples, a folder with an .npz file for each, or the samples one by one."""
Reader: TypeAlias = Callable[[], Iterator[tuple[str, Feeds]]]
"""Each call starts anew, and gives the samples with their titles for messages."""

_STACKED = "stack the samples of each input on a new first axis"


def as_feeds(model: onnx.ModelProto, arrays: Feeds, fixed: Mapping[str, ports.Extents]) -> Feeds:
    """In the inputs' own types. Raises UsageError unless it is a whole sample that fits the model and `fixed`."""
    inputs = ports.declared_inputs(model)
    for name in arrays.keys() & inputs.keys():
        _check_shape(name, arrays[name].shape, fixed.get(name) or ports.dims_of(name, inputs[name]))
    check_samples(model, {}, arrays)
    optional = {tensor.name for tensor in model.graph.initializer}
    if missing := [name for name in inputs if name not in arrays and name not in optional]:
        raise UsageError(f"there is no data for {', '.join(map(repr, missing))}; give every input")
    with np.errstate(over="ignore"):
        feeds = {name: array.astype(ports.dtype_of(inputs[name]), order="C") for name, array in arrays.items()}
    for name, array in feeds.items():
        if ports.is_float(array.dtype) and not np.isfinite(array).all():
            raise UsageError(f"input {name!r} holds NaN or infinity as {array.dtype}; give finite numbers")
    return feeds


def _check_shape(name: str, shape: ports.Extents, dims: ports.Dims | None) -> None:
    if dims is None or ports.fits(shape, dims):
        return
    lacks_an_axis = len(shape) == len(dims) - 1 and ports.fits(shape, dims[1:])
    advice = "each sample keeps the input's own first axis" if lacks_an_axis else "give samples that fit"
    raise UsageError(f"input {name!r} takes {ports.spell(dims)}, not {ports.spell(shape)}; {advice}")


def one_or_many(model: onnx.ModelProto, given: SampleSet) -> Reader:
    """As `reader`, but a file or a dict is one sample unless its arrays have an axis more than their inputs."""
    if isinstance(given, str | os.PathLike) and not os.path.isdir(given):  # noqa: PTH112  # never raises
        with _reading(Path(given)), _members(Path(given)) as members:
            ranks = {name: len(_stack(member)[0]) for name, member in members.items()}
        if not _are_stacked(model, ranks):
            return lambda: iter([(os.fspath(given), _whole(Path(given)))])
    elif isinstance(given, Mapping) and not _are_stacked(model, {name: _rank(each) for name, each in given.items()}):
        return lambda: iter([("", dict(given))])
    return reader(given, None)


def _rank(values: Any) -> int | None:
    with suppress(ValueError, TypeError, RuntimeError):  # The checks will say what is wrong with it.
        return np.ndim(values)
    return None


def _are_stacked(model: onnx.ModelProto, ranks: Mapping[str, int | None]) -> bool:
    declared = {name: ports.dims_of(name, kind) for name, kind in ports.declared_inputs(model).items() if name in ranks}
    return {ranks[name] == len(dims) + 1 for name, dims in declared.items() if dims is not None} == {True}


def reader(given: SampleSet, folder: Path | None) -> Reader:
    """Samples that come one by one are kept in the `folder`, or else in memory."""
    if isinstance(given, str | os.PathLike):
        path = Path(given)
        return partial(_in_folder if os.path.isdir(path) else _in_file, path)  # noqa: PTH112  # never raises
    if isinstance(given, Mapping):
        stacks = _arrays(given, "the data")
        total = _number_of_samples({name: stack.shape for name, stack in stacks.items()}, "the data")
        return lambda: ((f"sample {k}", {name: s[k, ...] for name, s in stacks.items()}) for k in range(total))
    if not isinstance(given, Iterable):
        raise UsageError(f"the data is a {type(given).__name__}; pass a path, or dicts of arrays by input")
    if folder is None:
        kept = [(f"sample {k}", _arrays(sample, f"sample {k}")) for k, sample in enumerate(given)]
        return lambda: iter(kept)
    total = 0
    for total, sample in enumerate(given, 1):
        save_sample(_arrays(sample, f"sample {total - 1}"), folder / f"sample{total - 1}.npz")
    return lambda: ((f"sample {k}", _whole(folder / f"sample{k}.npz")) for k in range(total))


def _arrays(sample: object, title: str) -> Feeds:
    if not isinstance(sample, Mapping):
        raise UsageError(f"{title} is a {type(sample).__name__}; pass a dict of arrays by the inputs' names")
    arrays = {}
    for name, values in sample.items():
        try:
            arrays[str(name)] = np.asarray(values)
        except (ValueError, TypeError, RuntimeError) as error:  # ragged, or a tensor that numpy cannot reach
            raise UsageError(f"{title}: {name!r} is no array: {error}") from None
        if arrays[str(name)].dtype == object:
            raise UsageError(f"{title}: {name!r} holds Python objects; pass an array of numbers")
    return arrays


def save_sample(arrays: Feeds, path: Path) -> None:
    """numpy.savez takes names as keywords, and an input may be called `file`."""
    with blaming(path), zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)


def _in_folder(folder: Path) -> Iterator[tuple[str, Feeds]]:
    with _reading(folder):
        paths = sorted(p for p in folder.iterdir() if p.suffix.lower() == ".npz" and not p.name.startswith("."))
    if not paths:
        raise UsageError(f"the folder {folder} has no .npz file; save one for each sample with numpy.savez")
    return ((str(path), _whole(path)) for path in paths)


def _whole(path: Path) -> Feeds:
    with _reading(path), _members(path) as members:
        return {name: np.lib.format.read_array(member) for name, member in members.items()}


def _in_file(path: Path) -> Iterator[tuple[str, Feeds]]:
    with _reading(path), _members(path) as members:
        stacks = {name: _stack(member) for name, member in members.items()}
        for k in range(_number_of_samples({name: shape for name, (shape, _) in stacks.items()}, str(path))):
            yield f"sample {k} of {path}", {name: next(rows) for name, (_, rows) in stacks.items()}


def _stack(member: IO[bytes]) -> tuple[ports.Extents, Iterator[Any]]:
    """The shape of a stored array, and its rows, each read when it is asked for."""
    major, _ = np.lib.format.read_magic(member)
    read_header = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
    shape, is_by_columns, dtype = read_header(member)
    if is_by_columns:  # each row is then spread over the whole array
        return shape, map(np.asarray, np.frombuffer(member.read(), dtype).reshape(shape, order="F"))
    size = math.prod(shape[1:]) * dtype.itemsize
    return shape, (np.frombuffer(member.read(size), dtype).reshape(shape[1:]) for _ in count())


def _number_of_samples(shapes: Mapping[str, ports.Extents], title: str) -> int:
    if lone := [name for name, shape in shapes.items() if not shape]:
        raise UsageError(f"{title} holds a single number under {lone[0]!r}; {_STACKED}")
    if len(lengths := {shape[0] for shape in shapes.values()}) > 1:
        counts = ", ".join(f"{shape[0]} of {name!r}" for name, shape in shapes.items())
        raise UsageError(f"{title} holds unequal numbers of samples: {counts}; {_STACKED}")
    return max(lengths, default=0)


@contextmanager
def _members(path: Path) -> Iterator[dict[str, IO[bytes]]]:
    with zipfile.ZipFile(path) as archive, ExitStack() as stack:
        yield {name.removesuffix(".npy"): stack.enter_context(archive.open(name)) for name in archive.namelist()}


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror or error}") from None
    except Exception:  # numpy and zipfile let through whatever their parsers raise
        raise UsageError(f"{path} is not an .npz file of plain arrays; write it with numpy.savez") from None
