"""A check of HepMC3 text. The library reads a garbled number as 0, and prints its complaints."""

import re
from collections.abc import Iterable, Iterator

_NUMBER = rb" +[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_POSITION = rb"(?: +@(?:%b){4})?\s*" % _NUMBER
_LINES = {
    b"E": re.compile(rb"E +-?\d+ +\d+ +(\d+)" + _POSITION),
    b"P": re.compile(rb"P +(\d+) +(-?\d+) +-?\d+(?:%b){5} +-?\d+\s*" % _NUMBER),
    b"V": re.compile(rb"V +(-\d+) +-?\d+ +\[[\d,]*\]" + _POSITION),
    b"U": re.compile(rb"U +[GM]EV +[MC]M\s*"),
}


def sound_events(lines: Iterable[bytes]) -> Iterator[None]:
    """Yield once for each event, and stop at the first with a garbled, lost or repeated line."""
    for first, *others in _events(lines):
        if not (header := _LINES[b"E"].fullmatch(first)):
            return
        particles, origins, vertices = [], set(), set()
        for line in others:
            if not (found := _LINES[kind := line[:1]].fullmatch(line)):
                return
            if kind == b"P":
                particles.append(int(found[1]))
                origins.add(int(found[2]))
            elif kind == b"V":
                vertices.add(int(found[1]))
        if len(particles) != int(header[1]) or particles != list(range(1, len(particles) + 1)):
            return
        # A positive origin is a particle, which stands for the vertex where it ends.
        if any(origin < 0 for origin in origins - vertices):
            return
        yield


def _events(lines: Iterable[bytes]) -> Iterator[list[bytes]]:
    event: list[bytes] = []
    for line in lines:
        if line.startswith(b"E") and event:
            yield event
            event = []
        if line[:1] in _LINES:
            event.append(line)
    if event:
        yield event
