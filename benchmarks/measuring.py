"""The time and memory of one call or one command. Memory is read as Linux reports it."""

import ctypes
import gc
import re
import shlex
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

# A child's peak memory starts from its parent's, so a small process stands between the two.
_LAUNCHER = """
import os, subprocess, sys, time
began = time.perf_counter()
child = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL)
_, status, usage = os.wait4(child.pid, 0)
print(usage.ru_utime + usage.ru_stime, time.perf_counter() - began, usage.ru_maxrss / 1e3)
sys.exit(os.waitstatus_to_exitcode(status))
"""


@dataclass(frozen=True)
class Cost:
    """CPU seconds, seconds on the clock, and peak megabytes."""

    cpu: float
    clock: float
    megabytes: float
    finished: bool = True


class _OutOfTime(BaseException):
    """Not an Exception, which peers would catch."""


def of_command(arguments, folder=None):
    """A whole `topstat` command, from start-up to exit."""
    words = shlex.split(arguments) if isinstance(arguments, str) else map(str, arguments)
    command = [sys.executable, "-S", "-c", _LAUNCHER, sys.executable, "-m", "topstat", *words]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"topstat {arguments} failed:\n{done.stderr[-2000:]}")
    return Cost(*map(float, done.stdout.split()))


def of_call(call, most_seconds=0):
    """A call in this process, with the memory that it adds. It is stopped after `most_seconds`."""
    gc.collect()
    ctypes.CDLL("libc.so.6").malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before, finished = _peak(), True
    signal.signal(signal.SIGALRM, _stop)
    cpu, clock = time.process_time(), time.perf_counter()
    try:
        signal.setitimer(signal.ITIMER_REAL, most_seconds)
        call()
    except _OutOfTime:
        finished = False
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
    cpu, clock = time.process_time() - cpu, time.perf_counter() - clock
    return Cost(cpu, clock, _peak() - before, finished)


def _stop(*_):
    raise _OutOfTime


def _peak():
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1e3
