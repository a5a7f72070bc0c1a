"""Whether a result may be written to a path."""

import os
from collections.abc import Sequence
from pathlib import Path

from layoutopt.errors import OutputError
from layoutopt.files.source import Source

_OR_FORCE = "choose another name, or pass --force to write over it"


def data_path(path: Path) -> Path:
    return path.with_name(path.name + ".data")


def check_destination(
    path: str | os.PathLike[str], source: Source, *, force: bool = False, external_data: bool = False
) -> None:
    """Raises what saving would raise about the path, before any work is done."""
    path = Path(path)
    check_writable(path)
    written = [path]
    if external_data or source.data_files:
        check_writable(data_path(path))
        _check_data_can_lie_beside(path)
        written.append(data_path(path))
    if not force:
        for file in written:
            _check_not_the_model(file, source, _OR_FORCE)
            _check_no_other_input(file, source, _OR_FORCE)


def check_companions(paths: Sequence[Path], source: Source, model: Path | None = None, *, force: bool = False) -> None:
    """Files that tell of a model may replace neither it, nor the original, nor each other."""
    taken = {os.path.realpath(path) for path in ((model, data_path(model)) if model else ())}
    for path in paths:
        check_writable(path)
        _check_not_the_model(path, source, "choose another name")
        if not force:
            _check_no_other_input(path, source, _OR_FORCE if model else "choose another name")
        if os.path.realpath(path) in taken:
            raise OutputError(f"two results would be the same file, {str(path)!r}; name each its own")
        taken.add(os.path.realpath(path))


def check_writable(path: Path) -> None:
    label = repr(str(path))
    try:
        folder = Path(os.path.realpath(path)).parent
        if path.is_dir():
            raise OutputError(f"{label} is a folder; name a file inside it")
        if path.exists() and not path.is_file():
            raise OutputError(f"{label} is not a regular file; name one")
        if not (folder.is_dir() and path.parent.is_dir()):
            raise OutputError(f"the folder of {label} does not exist; create it first")
    except (OSError, ValueError) as error:
        raise OutputError(f"cannot write {label}: {getattr(error, 'strerror', error)}; choose another path") from error
    if not os.access(folder, os.W_OK | os.X_OK):
        raise OutputError(f"the folder of {label} is not writable; choose another, or change its permissions")
    try:
        path.rename(path)  # does nothing, but Windows refuses it for an open file, which it would not replace either
    except PermissionError as error:
        raise OutputError(f"{label} is in use and cannot be replaced; close the program that has it open") from error
    except OSError:
        return  # there is no such file yet


def _check_data_can_lie_beside(path: Path) -> None:
    if Path(os.path.realpath(path)).parent != Path(os.path.realpath(path.parent)):
        raise OutputError(f"{str(path)!r} links to another folder, away from its data file; name the real file")
    try:
        path.name.encode()
    except UnicodeEncodeError:
        raise OutputError(f"{str(path)!r} is not UTF-8, as a data file's name must be; choose another name") from None


def _check_no_other_input(path: Path, source: Source, advice: str) -> None:
    if any(_same_file(path, file) for file in source.other_inputs):
        raise OutputError(f"{str(path)!r} is an input of this run; {advice}")


def _check_not_the_model(path: Path, source: Source, advice: str) -> None:
    if source.path and _same_file(path, source.path):
        raise OutputError(f"{str(path)!r} is the input; {advice}")
    if any(_same_file(path, file) for file in source.data_files):
        raise OutputError(f"{str(path)!r} is a data file of the input; {advice}")


def _same_file(first: Path, second: Path) -> bool:
    try:
        return first.samefile(second)
    except (OSError, ValueError):
        return False
