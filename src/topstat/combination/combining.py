"""Joining binned models into one likelihood."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any

from topstat._support.errors import InputError, located
from topstat._support.storage.files import AnyPath, file_and_part
from topstat.combination.agreement import Agreement, agreement_on
from topstat.combination.automatic import own_parameters
from topstat.combination.joining import Joining
from topstat.combination.notes import with_morphing_tests
from topstat.combination.opening import (
    Input,
    check_observations,
    labelled,
    opened,
    part_of,
    repeated_data,
)
from topstat.combination.result import Combination
from topstat.combination.rules import Rules
from topstat.combination.sharing import near_misses
from topstat.conversion.converting import check_outputs, convert
from topstat.conversion.result import Conversion
from topstat.conversion.writers import Format
from topstat.formats.others import companions
from topstat.formats.pyhf.workspace import HistogramModel
from topstat.inference.fit import fit


def combine(
    models: Sequence[Input] | Mapping[str, Input],
    out: AnyPath | None = None,
    *,
    to: Format | None = None,
    rules: AnyPath | Mapping[str, Any] | None = None,
    poi: str | Iterable[str] = (),
    mass: float | None = None,
    asimov: bool = False,
    test: bool = True,
    unblind: bool = False,
    accept: bool = False,
    overwrite: bool = False,
) -> Combination:
    """Join binned models of any format into one likelihood, and test whether they agree.

    Parameters of one name become one parameter, within the bounds that all inputs allow, and its
    constraint counts once. A mass is one mass, however each workspace stretched it. Channels,
    simulation statistics and the parameters that topstat named itself stay apart. The inputs must
    hold different events.

    Parameters
    ----------
    models
        Files that `load` opens, binned likelihoods or `Workspace`s: a list, or a dict by label.
        By default a file's label is its name.
    out
        The file to write, if any.
    to
        Its format, as in `convert`. By default workspaces give a workspace, if one can hold their
        combination. Other inputs give topstat's own file, and a name in .txt a datacard.
    rules
        A TOML file, or its contents as a dict, with any of these keys:

        - "share" and "separate": names or patterns, against the default.
        - "correlations": by name or pattern, one number or a matrix in the models' order.
        - "models": by label, "rename" and "scale", which give its parameters other names and
          units, and any of "measurement", "patches", "poi", "fix", "free", "bounds",
          "drop_channels", "mass" and "signals", as in `load`.
    poi
        Parameters of interest, which come before the inputs' own. Inputs that measure different
        things are refused unless these are given.
    mass
        What the datacards' $MASS stands for.
    asimov
        Whether to replace all observations by the expectation at the starting values.
    test
        Whether to fit the inputs, to test that they agree.
    unblind
        Whether that test shows the values that real data give. If not, it shows each input's
        difference from the combined value.
    accept, overwrite
        As in `convert`.

    Returns
    -------
    Combination
        Its `model`, what is `shared` and `separated`, and the `agreements`.

    Raises
    ------
    InputError
        If a name has different constraints, if real data would be mixed with Asimov data, or if a
        channel is there twice. The message gives the rule that settles it.

    Examples
    --------
    Two counts of 100 events, with the same luminosity, give 1/√200 ⊕ 5%:

    >>> import topstat
    >>> def count(channel, n):
    ...     return {channel: topstat.Histogram.fill({"x": [0.5] * n}, {"x": [0, 1]})}
    >>> def analysis(channel, seen):
    ...     top = topstat.Sample(count(channel, 100), "mu", statistics=False)
    ...     lumi = topstat.Uncertainty("lumi", {"top": 1.05}, {"top": 1 / 1.05})
    ...     return topstat.build_model({"top": top}, count(channel, seen), [lumi], poi="mu")
    >>> both = topstat.combine({"ee": analysis("ee", 90), "mm": analysis("mm", 110)})
    >>> list(both.shared), round(both.agreements["mu"].p_value, 2)
    (['mu', 'lumi'], 0.16)
    >>> mu = topstat.fit(both.model)["mu"]
    >>> print(f"{mu.value:.2f} ± {mu.error:.3f}")
    1.00 ± 0.086
    """
    given, settings = labelled(models), Rules.of(rules)
    pois = [poi] if isinstance(poi, str) else list(poi)
    inputs = opened(given, settings, mass)
    if out is not None:
        files = _files(given, settings, mass) + [rules] * isinstance(rules, str | PathLike)
        check_outputs(Path(out), to or _by_ending(out), files, overwrite=overwrite)
    parts = [part_of(label, model) for label, model in inputs.items()]
    if not asimov:
        check_observations(parts)
    warnings = list(repeated_data(parts))
    joining = Joining.of(parts, settings, pois)
    with located("the combination"):
        source, remarks = joining.specification(pois, asimov=asimov)
        model = with_morphing_tests(HistogramModel(source), inputs)
        model.shared_rows(model.observed(), model.parameters.start)
    agreements = _agreements(joining, model, blind=not (unblind or source.asimov)) if test else {}
    are_workspaces = all(isinstance(m, HistogramModel) and m.is_workspace for m in inputs.values())
    conversion = None
    if out is not None:
        conversion = _written(model, out, to, are_workspaces, accept=accept, overwrite=overwrite)
    sharing, new = joining.sharing, {n for own in joining.components.values() for n in own}
    new |= {name for each in sharing.separated.values() for name in each.names.values()}
    automatic = {name for part in joining.parts for name in own_parameters(part)}
    shared = sorted(joining.shared, key=lambda name: name not in source.pois)
    return Combination(
        model=model,
        inputs={part.label: list(part.source.slices) for part in joining.parts},
        shared={n: [p.label for p in joining.shared[n]] for n in shared if n not in new},
        correlated=joining.components,
        separated=sharing.separated,
        renamed_channels=sharing.channels,
        unshared={
            part.label: [n for n in part.setup.kinds if n not in new and n not in joining.shared]
            for part in joining.parts
        },
        agreements=agreements,
        conversion=conversion,
        notes=[*joining.remarks, *remarks, *[_ASIMOV] * bool(source.asimov)],
        warnings=[*warnings, *near_misses(joining.parts, new | automatic)],
    )


_ASIMOV = "The observations are Asimov data, not real data."


def _files(models: Mapping[str, Input], rules: Rules, mass: float | None) -> list[Any]:
    """All that were read, and so must not be replaced."""
    found: list[AnyPath] = []
    for label, each in models.items():
        own = rules.models.get(label)
        if isinstance(each, str | PathLike):
            found += [each, *companions(each, own.mass if own and own.mass else mass)]
        found += [file_and_part(patch)[0] for patch in (own.patches if own else ())]
    return found


def _by_ending(out: AnyPath) -> Format:
    """Any other name is checked as a workspace's, which takes a second file."""
    return "datacard" if Path(out).suffix.lower() == ".txt" else "pyhf"


def _written(
    model: HistogramModel, out: AnyPath, to: Format | None, are_workspaces: bool, **options: bool
) -> Conversion:
    if to or _by_ending(out) == "datacard":
        return convert(model, to or "datacard", out, **options)
    # A workspace is fitted for one POI at a time.
    if are_workspaces and len(model.parameters.pois) <= 1:
        with suppress(InputError):
            return convert(model, "pyhf", out, **options)
    return convert(model, "topstat", out, **options)


def _agreements(joining: Joining, model: HistogramModel, *, blind: bool) -> dict[str, Agreement]:
    """One for each free and shared parameter that is of interest, or that such a formula reads."""
    own = model.parameters
    is_free = dict(zip(own.names, ~(own.fixed | own.constrained), strict=True))
    inputs = model.specification.parsed.inputs
    names = [*dict.fromkeys(name for poi in own.pois for name in inputs.get(poi, (poi,)))]
    names = [name for name in names if name in joining.shared and is_free.get(name)]
    if not names:
        return {}
    common = fit(model.with_parameters(own.with_poi(names)))
    return {name: agreement_on(name, joining.parts, model, common, blind=blind) for name in names}
