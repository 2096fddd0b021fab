"""How large a binned model may be. Each limit is far above any published analysis."""

from topstat._support.errors import InputError

MOST_BINS = 100_000
MOST_LOCAL = 1_000_000
# The Hessian is dense in the shared parameters. Each bin, sample and local one has a row of them.
MOST_SHARED = 20_000
MOST_CELLS = 500_000_000


def check_size(bins: int, samples: int, shared: int, local: int) -> None:
    """Refuse a model that would take hours, or all the memory, to fit."""
    for what, count, most in (
        ("bins", bins, MOST_BINS),
        ("parameters of single bins", local, MOST_LOCAL),
        ("shared parameters", shared, MOST_SHARED),
        ("shared parameters × bins", shared * max(bins, samples, local), MOST_CELLS),
    ):
        if count > most:
            raise InputError(f"has {count:,} {what}, and the limit is {most:,}; merge or prune")
