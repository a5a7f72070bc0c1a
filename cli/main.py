"""Runs a command, and turns whatever ends it into one line and an exit code."""

import gc
import signal
import sys
import traceback
from collections.abc import Sequence
from types import FrameType

import click

from .commands import DIFFERENT, layoutopt_command
from .terminal import echo, say

BAD_INPUT, BUG, SIGNALLED = 2, 70, 128
_POLITE_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


class _Terminated(KeyboardInterrupt):
    """Unwinds as Ctrl-C does, which removes temporary files and ends child processes."""

    def __init__(self, number: int) -> None:
        self.number = number


def run(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    if not arguments:
        with layoutopt_command.make_context("layoutopt", [], resilient_parsing=True) as context:
            echo(context.get_help(), err=True)
        return BAD_INPUT
    try:
        return int(layoutopt_command.main(arguments, "layoutopt", standalone_mode=False) or 0)
    except click.ClickException as error:
        return _fail(error.format_message(), BAD_INPUT)
    except (click.Abort, KeyboardInterrupt) as error:
        cause = error.__context__ if isinstance(error, click.Abort) else error
        number = cause.number if isinstance(cause, _Terminated) else signal.SIGINT
        return _fail("interrupted; no file was left half written", SIGNALLED + number)
    except MemoryError:
        return _fail("out of memory; pass --no-verify, or smaller sizes with --input-shape", BAD_INPUT)
    except OSError as error:
        return _fail(
            f"cannot use {error.filename or 'a file'}: {error.strerror}; check the path and the disk", BAD_INPUT
        )
    except Exception as error:
        import layoutopt

        if not isinstance(error, layoutopt.LayoutoptError):
            traceback.print_exc()
            return _fail("that is a bug in layoutopt; please report it", BUG)
        return _fail(str(error), DIFFERENT if isinstance(error, layoutopt.MismatchError) else BAD_INPUT)


def _fail(message: str, code: int) -> int:
    say(f"layoutopt: {message}", err=True)
    return code


def _terminate(number: int, frame: FrameType | None) -> None:
    for each in _POLITE_SIGNALS:
        signal.signal(each, signal.SIG_IGN)  # A second one must not cut the cleaning short.
    raise _Terminated(number)


def main() -> None:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]  # for names that it cannot encode
    for number in _POLITE_SIGNALS:
        if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
            signal.signal(number, _terminate)
    # Nearly all objects live to the end, so searching them for garbage, now or on the way out, only takes time.
    gc.set_threshold(2_000_000)
    code = run()
    gc.freeze()
    sys.exit(code)
