"""Files are written under temporary names and then renamed, so that nobody sees half of one."""

import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from layoutopt.errors import OutputError
from layoutopt.files.destination import check_writable

Companions = Sequence[tuple[Path, bytes]]
"""Small files that tell of a model, such as its report. They are replaced if the model is, and only then."""


class _Swap(NamedTuple):
    staged: Path
    final: Path
    backup: Path | None


class Staging:
    """Temporary files, by default in one folder."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._temporary: list[Path] = []
        self._companions: list[_Swap] = []

    def write(self, chunks: Iterable[bytes], folder: Path | None = None) -> Path:
        path = (folder or self._folder) / f"layoutopt-{os.urandom(8).hex()}.tmp"
        self._temporary.append(path)
        with path.open("xb") as stream:
            stream.writelines(chunks)
            stream.flush()
            os.fsync(stream.fileno())
        return path

    def copy(self, original: Path, folder: Path | None = None) -> Path:
        with original.open("rb") as stream:
            return self.write(iter(lambda: stream.read(1 << 22), b""), folder or original.parent)

    def add_companion(self, path: Path, data: bytes) -> None:
        final = _writable_file(path)
        with blaming(path):
            backup = self.copy(final) if final.exists() else None
            if backup:
                with suppress(OSError):
                    shutil.copystat(final, backup)
            self._companions.append(_Swap(self.write([data], final.parent), final, backup))

    def publish(self, *renames: tuple[Path, Path], bridge: Path | None = None) -> None:
        """Renames in order. Once the first rename is done, an interruption does not stop the others.

        `bridge` is a temporary file that the result depends on from the first rename to the last.
        """
        for staged, final in (*renames, *((swap.staged, swap.final) for swap in self._companions)):
            with suppress(OSError):  # There may be no earlier file, or no modes on this file system.
                shutil.copymode(final, staged)
        if bridge:
            self._temporary.remove(bridge)
        first, last = renames[0][0], renames[-1][0]
        try:
            for staged, final, _ in self._companions:  # They go first, as only they are cheap to take back.
                with blaming(final):
                    staged.replace(final)
            _rename_remaining(renames)
        except BaseException:
            if not first.exists():
                _rename_remaining(renames)
            raise
        finally:
            if bridge and (first.exists() or not last.exists()):
                self._temporary.append(bridge)
            if (first if bridge else last).exists():  # The model is still the earlier one.
                self._take_companions_back()

    def _take_companions_back(self) -> None:
        for staged, final, backup in self._companions:
            if staged.exists():
                continue
            if backup:
                backup.replace(final)
            else:
                final.unlink()

    def discard(self) -> None:
        for path in self._temporary:
            with suppress(OSError):
                path.unlink()


def _rename_remaining(renames: Iterable[tuple[Path, Path]]) -> None:
    for staged, final in renames:
        if staged.exists():
            staged.replace(final)


def _writable_file(path: Path) -> Path:
    check_writable(path)
    return Path(os.path.realpath(path))


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        advice = "check the folder's free space and permissions, and that no program has the file open"
        raise OutputError(f"cannot write {str(path)!r}: {error.strerror or error}; {advice}") from error


@contextmanager
def staging_for(path: Path, companions: Companions = ()) -> Iterator[Staging]:
    """Whatever was not published is gone afterwards."""
    staging = Staging(path.parent)
    try:
        for companion in companions:
            staging.add_companion(*companion)
        with blaming(path):
            yield staging
    finally:
        staging.discard()


def write_atomically(path: str | os.PathLike[str], data: bytes, companions: Companions = ()) -> None:
    """Replaces the file, or the file that a link leads to, all at once."""
    target = _writable_file(Path(path))
    with staging_for(target, companions) as staging:
        staging.publish((staging.write([data]), target))
