"""Runs a command again and again, killing it at random moments, and then lets it finish.

Each attempt is a fork of this process, which has already imported and compiled everything.
"""

import os
import random
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

from topstat.cli.main import main
from topstat.ensembles import recording

KILLS = 20


def command(*arguments):
    with suppress(SystemExit):
        main([*sys.argv[1:], *arguments])


recording._SECONDS_IN_A_PIECE = (0.02, 0.02)
command("--out", "warm", "--toys", "10")
began = time.perf_counter()
command("--out", "whole")
seconds, rng, killed, progress = time.perf_counter() - began, random.Random(1), 0, set()
while killed < KILLS:
    sys.stdout.flush()
    if (child := os.fork()) == 0:
        command("--out", "killed")
        os._exit(0)
    time.sleep(rng.uniform(0, seconds / 6))
    os.kill(child, signal.SIGKILL)
    killed += os.WIFSIGNALED(os.waitpid(child, 0)[1])
    progress.add(len(list(Path("killed").rglob("0*.parquet"))))
command("--out", "killed")
print(len(progress), "stages")
