"""What a reader of an average should know: doubtful inputs, and what was done with them."""

from collections.abc import Iterator, Sequence

import numpy as np

from topstat.combination.averaging.blue import Estimates
from topstat.combination.averaging.results_file import ResultsFile, is_statistical
from topstat.plotting.tables import with_error

# Of the average's error.
_NEGLIGIBLE = 0.1


def warnings_of(file: ResultsFile, given: Estimates, used: Estimates) -> Iterator[str]:
    """Signs of a mistake in the file."""
    for row, (source, own) in enumerate(file.errors.items()):
        is_correlated = bool(np.triu(given.by_source[row], 1).any())
        if is_correlated and is_statistical(source):
            yield (
                f"The statistical error, {source}, is correlated. That is right only if the "
                "measurements share events."
            )
        if source in file.correlations and len(own) == 1 < len(given.values):
            yield f"Only {next(iter(own))} has {source}, so its correlation changes nothing."
        if is_correlated and _looks_relative(given, used, row):
            yield (
                f"The errors from {source} are proportional to the values, which biases the "
                f'average low. If they are percentages, add relative = ["{source}"] at the top.'
            )
    if (
        not given.values.min() - 1e-9 * used.error
        <= used.value
        <= (given.values.max() + 1e-9 * used.error)
    ):
        yield "The average lies outside all the values, and so rests on their correlations."


def notes_of(file: ResultsFile, given: Estimates, used: Estimates) -> Iterator[str]:
    """Choices that were made for the user."""
    errors = file.errors
    assumed = [
        source
        for source, own in errors.items()
        if len(own) > 1 and source not in file.correlations and not is_statistical(source)
    ]
    if assumed:
        yield f"No correlation is given for {listed(assumed)}, so it is 0."
    lopsided = {s: [e for e in own.values() if not e.is_symmetric] for s, own in errors.items()}
    if halved := [s for s, own in lopsided.items() if not all(e.is_one_sided for e in own)]:
        yield f"The two sides of {listed(halved)} are averaged."
    if larger := [s for s, own in lopsided.items() if any(e.is_one_sided for e in own)]:
        yield f"In {listed(larger)}, up and down lack opposite signs, so the larger one counts."
    if relative := [s for s, own in zip(errors, given.relative, strict=True) if own.any()]:
        yield (
            f"The relative errors of {listed(relative)} are taken at the average. At each "
            f"measurement's own value they would give {with_error(given.value, given.error)}, "
            "which is biased."
        )


def negative_weights(names: Sequence[str], used: Estimates) -> str:
    """Why some weights are below zero; nothing if none is."""
    negative = [name for name, weight in zip(names, used.weights, strict=True) if weight < -5e-4]
    if not negative:
        return ""
    return (
        f"A negative weight ({', '.join(negative)}) means that a result shares a large error with "
        "a more precise one. Their difference measures that error, and the average subtracts it. "
        "This relies on the correlations: see their scan."
    )


def listed(names: Sequence[str]) -> str:
    """Names in a sentence."""
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _looks_relative(given: Estimates, used: Estimates, row: int) -> bool:
    """Whether absolute errors follow values that differ, and it would matter if they do."""
    errors, values = given.errors[row], given.values
    present = errors != 0
    if given.relative[row].any() or not values[present].all():
        return False
    ratios = np.abs(errors[present] / values[present])
    spread = np.ptp(values[present]) / np.abs(values[present]).mean()
    if not np.ptp(ratios) / ratios.mean() < 0.2 * spread:
        return False
    factors = np.ones_like(given.errors)
    factors[row, present] = np.abs(values[present].mean() / values[present])
    other = Estimates(values, used.errors * factors, given.correlations, given.relative)
    return other.is_solvable and abs(other.value - used.value) > _NEGLIGIBLE * used.error
