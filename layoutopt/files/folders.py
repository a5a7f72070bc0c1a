"""Several files that belong together, moved from a scratch folder to the user's."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from layoutopt.errors import OutputError
from layoutopt.files.atomic import staging_for
from layoutopt.files.destination import check_destination, check_writable
from layoutopt.files.source import Source


def check_folder(folder: Path, names: Sequence[str], sources: Sequence[Source], *, force: bool) -> None:
    """Raises what `publish` would raise about the paths. The folder need not exist, but its parent must."""
    if not os.path.isdir(folder):  # noqa: PTH112  # never raises
        if os.path.lexists(folder):
            raise OutputError(f"{str(folder)!r} is a file; name a folder for the results")
        check_writable(folder)
        return
    for path in (folder / name for name in names):
        for source in sources if path.parent.exists() else ():
            check_destination(path, source, force=force)


def publish(scratch: Path, names: Sequence[str], folder: Path, sources: Sequence[Source], *, force: bool) -> None:
    """All are copied before the first takes its name. Put those last that name others."""
    check_folder(folder, names, sources, force=force)
    new = sorted(path for path in {folder, *((folder / name).parent for name in names)} if not path.exists())
    try:
        with staging_for(folder / names[-1]) as staging:
            for path in new:
                path.mkdir()
            finals = {name: Path(os.path.realpath(folder / name)) for name in names}
            staging.publish(*[(staging.copy(scratch / name, path.parent), path) for name, path in finals.items()])
    finally:
        for path in reversed(new):
            with suppress(OSError):
                path.rmdir()  # only if nothing has arrived
