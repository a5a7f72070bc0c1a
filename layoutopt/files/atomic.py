"""Files are written under temporary names and then renamed, so that nobody sees half of one."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from layoutopt.errors import OutputError
from layoutopt.files.destination import check_writable


class Staging:
    """Temporary files in one folder."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._temporary: list[Path] = []

    def new_path(self) -> Path:
        self._temporary.append(self._folder / f"layoutopt-{os.urandom(8).hex()}.tmp")
        return self._temporary[-1]

    def write(self, chunks: Iterable[bytes]) -> Path:
        path = self.new_path()
        with path.open("xb") as stream:
            stream.writelines(chunks)
            stream.flush()
            os.fsync(stream.fileno())
        return path

    def copy(self, original: Path) -> Path:
        with original.open("rb") as stream:
            return self.write(iter(lambda: stream.read(1 << 22), b""))

    def publish(self, *renames: tuple[Path, Path], bridge: Path | None = None) -> None:
        """Renames in order. Once the first rename is done, an interruption does not stop the others.

        `bridge` is a temporary file that the result depends on from the first rename to the last.
        """
        for staged, final in renames:
            with suppress(OSError):  # There may be no earlier file, or no modes on this file system.
                shutil.copymode(final, staged)
        if bridge:
            self._temporary.remove(bridge)
        first, last = renames[0][0], renames[-1][0]
        try:
            _rename_remaining(renames)
        except BaseException:
            if not first.exists():
                _rename_remaining(renames)
            raise
        finally:
            if bridge and (first.exists() or not last.exists()):
                self._temporary.append(bridge)

    def discard(self) -> None:
        for path in self._temporary:
            with suppress(OSError):
                path.unlink()


def _rename_remaining(renames: Iterable[tuple[Path, Path]]) -> None:
    for staged, final in renames:
        if staged.exists():
            staged.replace(final)


@contextmanager
def staging_for(path: Path) -> Iterator[Staging]:
    """Whatever was not published is gone afterwards."""
    staging = Staging(path.parent)
    try:
        yield staging
    except OSError as error:
        raise OutputError(
            f"cannot write {str(path)!r}: {error.strerror or error}; check the folder's free space and permissions"
        ) from error
    finally:
        staging.discard()


def write_atomically(path: str | os.PathLike[str], data: bytes) -> None:
    """Replaces the file, or the file that a link leads to, all at once."""
    check_writable(Path(path))
    target = Path(os.path.realpath(path))
    with staging_for(target) as staging:
        staging.publish((staging.write([data]), target))
