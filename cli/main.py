"""Runs a command, and turns whatever ends it into one line and an exit code.

It imports next to nothing itself, so that Ctrl-C is heard from the start.
"""

import gc
import os
import signal
import sys
from collections.abc import Sequence
from types import FrameType

BAD_INPUT, BUG, SIGNALLED = 2, 70, 128
_POLITE_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
_INTERRUPTED = "interrupted; no file was left half written"
_received: list[int] = []


def run(arguments: Sequence[str] | None = None) -> int:
    import traceback

    import click

    from .commands import DIFFERENT, layoutopt_command
    from .terminal import echo

    arguments = sys.argv[1:] if arguments is None else arguments
    if not arguments:
        with layoutopt_command.make_context("layoutopt", [], resilient_parsing=True) as context:
            echo(context.get_help(), err=True)
        return BAD_INPUT
    try:
        return int(layoutopt_command.main(arguments, "layoutopt", standalone_mode=False) or 0)
    except click.ClickException as error:
        return _fail(error.format_message(), BAD_INPUT)
    except (click.Abort, KeyboardInterrupt):
        return _interrupted()
    except MemoryError:
        return _fail("out of memory; pass --no-verify, or smaller sizes with --input-shape", BAD_INPUT)
    except OSError as error:
        return _fail(
            f"cannot use {error.filename or 'a file'}: {error.strerror}; check the path and the disk", BAD_INPUT
        )
    except Exception as error:
        if _received:  # a compiled library that is being imported makes an error of its own of the interruption
            return _interrupted()
        import layoutopt

        if not isinstance(error, layoutopt.LayoutoptError):
            traceback.print_exc()
            return _fail("that is a bug in layoutopt; please report it", BUG)
        return _fail(str(error), DIFFERENT if isinstance(error, layoutopt.MismatchError) else BAD_INPUT)


def _fail(message: str, code: int) -> int:
    from .terminal import say

    say(f"layoutopt: {message}", err=True)
    return code


def _interrupted() -> int:
    print(f"layoutopt: {_INTERRUPTED}", file=sys.stderr, flush=True)
    return SIGNALLED + (_received[0] if _received else signal.SIGINT)


def _stop(number: int, frame: FrameType | None) -> None:
    """Unwinds, which removes temporary files and ends child processes. Until the library has loaded there are none."""
    _received.append(number)
    if not hasattr(sys.modules.get("layoutopt"), "__all__"):
        if sys.stderr.isatty() and os.name != "nt":
            os.write(2, b"\x1b[?25h\n")  # the status line has hidden the cursor
        os.write(2, f"layoutopt: {_INTERRUPTED}\n".encode())
        os._exit(SIGNALLED + number)
    for each in _POLITE_SIGNALS:
        signal.signal(each, signal.SIG_IGN)  # A second one must not cut the cleaning short.
    raise KeyboardInterrupt


def main() -> None:
    for number in (signal.SIGINT, *_POLITE_SIGNALS):
        if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
            signal.signal(number, _stop)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]  # for names that it cannot encode
    # Nearly all objects live to the end, so searching them for garbage, now or on the way out, only takes time.
    gc.set_threshold(2_000_000)
    try:
        code = run()
    except KeyboardInterrupt:  # while another error was being told
        code = _interrupted()
    gc.freeze()
    sys.exit(code)
