"""A folder for files that do not outlive the run."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from layoutopt.errors import OutputError


@contextmanager
def scratch_folder() -> Iterator[Path]:
    try:
        scratch = tempfile.TemporaryDirectory(prefix="layoutopt-", ignore_cleanup_errors=True)
    except OSError as error:
        raise OutputError(f"cannot make a temporary folder: {error.strerror}; point TMPDIR at one") from error
    with scratch as folder:
        yield Path(folder).absolute()
