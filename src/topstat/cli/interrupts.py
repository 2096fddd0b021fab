"""What a command owes to its shell: a true message if it cannot print, and an end on Ctrl-C."""

import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from typing import Any, TextIO, cast

_GRACE_SECONDS = 2.0
_INTERRUPTED = 128 + signal.SIGINT


class _OutputError(Exception):
    """No OSError, which code that writes files would report as its own file's."""


class _CheckedOutput:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        try:
            written = self._stream.write(text)
            # Otherwise the failure would show only as the interpreter shuts down.
            self._stream.flush()
        except BrokenPipeError:
            raise
        except OSError as error:
            raise _OutputError(error.strerror) from error
        return written


@contextmanager
def checked_output() -> Iterator[None]:
    """End with one message and status 2 if standard output cannot be written."""
    try:
        with redirect_stdout(cast(TextIO, _CheckedOutput(sys.stdout))):
            yield
    except _OutputError as error:
        print(f"topstat: standard output cannot be written: {error}", file=sys.stderr)
        # What is still in the buffer would fail once more at exit.
        with suppress(OSError):
            sys.stdout.close()
        sys.exit(2)


def end_on_interrupt() -> None:
    """End the process soon after Ctrl-C, if it has not tidied up and ended by then.

    Python acts on a signal only between its own instructions, and waits for threads at exit,
    while compiling one kernel can take a minute. Stored work survives any sudden end.
    """
    listener, sender = socket.socketpair()
    sender.setblocking(False)
    signal.set_wakeup_fd(sender.detach())

    def watch() -> None:
        while listener.recv(1) != bytes([signal.SIGINT]):
            pass
        time.sleep(_GRACE_SECONDS)
        with suppress(OSError):
            # A progress bar hides the cursor.
            os.write(2, b"\x1b[?25h\n" * os.isatty(2))
        os._exit(_INTERRUPTED)

    threading.Thread(target=watch, daemon=True).start()
