"""Splitting a model's sample into its terms, once it has its systematics and its staterror."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from topstat._support.arrays import Floats
from topstat._support.errors import InputError, located
from topstat.formats.pyhf.names import piece_name, staterror_name
from topstat.histograms.histogram import Histogram
from topstat.histograms.nuisances import Nuisance
from topstat.histograms.own_staterrors import correlated, misjudges, signed
from topstat.histograms.terms.base import Additions, Terms
from topstat.model.binned.specification import Channel, Declaration, PerBin, Specification, Template
from topstat.model.binned.truth_bins import NOTE
from topstat.model.formulas.parsing import Formulas
from topstat.model.parameters import check_within

# With more terms than four EFT coefficients have, only their noise with the constant is followed.
_MOST_CORRELATED = 15


@dataclass(frozen=True, eq=False)
class InChannel:
    """The terms of a `sample` whose histogram in one channel is `nominal`."""

    sample: Terms
    nominal: Histogram

    @cached_property
    def rows(self) -> Floats:
        """Each term's values, followed by their spread if that is known."""
        own = self.nominal
        assert own.parts is not None
        whole = own.values[None]
        if own.spread is not None and own.parts.shape[1] > 1:
            whole = np.vstack([whole, own.spread])
        return self.sample.terms(own, whole, own.parts[:, : len(whole)])

    @cached_property
    def shares(self) -> Floats:
        """Each term's share of the whole, and so of any change of it."""
        own, ones = self.nominal, np.ones(self.nominal.binning.bins)
        if_empty = self.sample.terms(own, ones, 0 * own.part_values)
        return np.divide(self.rows[:, 0], own.values, out=if_empty, where=own.values != 0)

    @property
    def reach(self) -> Floats:
        """The factors on each bin, at points that a fit may reach."""
        return self.sample.tried() @ self.shares

    def templates(
        self, whole: Template, factors: Sequence[Sequence[str]], residuals: Mapping[str, Floats]
    ) -> list[Template]:
        """`residuals` has, by nuisance, what each side does to the parts beyond the whole."""
        own, found = self.nominal, []
        sides = {
            name: self.sample.terms(own, np.zeros(each.shape[1:]), each)
            for name, each in residuals.items()
        }
        for index, (share, names) in enumerate(zip(self.shares, factors, strict=True)):
            term = whole.scaled(share)
            shapes = dict(term.shapes)
            for name, (up, down) in ((name, each[index]) for name, each in sides.items()):
                shapes[name] = shapes.get(name, 0.0) + np.array([up - down, up + down]) / 2
            found.append(
                replace(
                    term,
                    name=piece_name(whole.name, index),
                    process=whole.name,
                    nominal=term.nominal + np.where(own.values == 0, self.rows[index, 0], 0),
                    factors=[*whole.factors, *names],
                    shapes={name: each for name, each in shapes.items() if each.any()},
                )
            )
        return found

    def has_noise_of_its_own(self, whole: Template, total: Floats) -> bool:
        """Whether the whole's relative errors would be wrong at other values of the parameters."""
        if self.rows.shape[1] == 1 or not whole.per_bin or whole.morphing:
            return False
        noise = np.sum(self.rows[0, 1:] ** 2, axis=0)
        for factors, scale in zip(self.sample.tried(), self.reach, strict=True):
            own = np.sum(np.tensordot(factors, self.rows[:, 1:], 1) ** 2, axis=0)
            if misjudges(noise * scale**2, own, np.abs(total + (scale - 1) * whole.nominal)):
                return True
        return False


def with_terms(
    source: Specification,
    terms: Mapping[tuple[str, str], InChannel],
    factors: Mapping[str, Sequence[Sequence[str]]],
    nuisances: Sequence[Nuisance],
) -> Specification:
    """`terms` are by sample and channel, and each sample's `factors` by term."""
    channels, declared, seen = [], dict[str, Declaration](), set[str]()
    for channel in source.channels:
        templates, total = [], np.sum([each.nominal for each in channel.templates], axis=0)
        for whole in channel.templates:
            if (own := terms.get(key := (whole.name, channel.name))) is None:
                templates.append(whole)
                continue
            residuals = {n.name: n.residuals[key] for n in nuisances if key in n.residuals}
            pieces = own.templates(whole, factors[whole.name], residuals)
            if own.has_noise_of_its_own(whole, total):
                names = [staterror_name(channel.name, each.name) for each in pieces]
                depth = len(pieces) if len(pieces) <= _MOST_CORRELATED else 1
                split, widths = correlated(pieces, own.rows[:, 1:], names, depth)
                pieces = [piece for each in split.values() for piece in each]
            else:
                pieces, widths = _sharing_staterror(channel, whole, pieces, own.shares)
            declared |= widths
            # Empty terms cost time, but each one's parameters must be somewhere.
            kept = [t for t in pieces if t.nominal.any() or t.shapes or whole.name not in seen]
            templates += kept or [whole]
            seen.add(whole.name)
        channels.append(replace(channel, templates=templates))
    return replace(source, channels=channels, parameters=declared | dict(source.parameters))


def with_additions(
    source: Specification, additions: Iterable[Additions], pois: Collection[str]
) -> Specification:
    """With the terms' parameters and formulas. What the model says of a parameter comes first."""
    own, formulas, notes = dict[str, Declaration](), {**source.formulas}, {**source.notes}
    for each in additions:
        if NOTE in notes.keys() & each.notes.keys():
            raise InputError("only one sample can be unfolded; add their responses together")
        own |= {name: _narrower(new, own.get(name, new)) for name, new in each.parameters.items()}
        # A derived quantity that nobody asks for is left out.
        wanted = {n for n in each.formulas if n not in each.pois or n in pois}
        known = Formulas({**each.formulas, **source.formulas})
        needed = set(known.needed_by(wanted | source.formulas.keys()))
        formulas = {n: text for n, text in each.formulas.items() if n in needed} | formulas
        notes |= {key: [*notes[key], *x] if key in notes else x for key, x in each.notes.items()}
    # A formula may stand for a parameter of the hypotheses.
    names = [name for name in own if name not in source.formulas]
    parameters = {**source.parameters, **{n: _merged(n, own[n], source.declared(n)) for n in names}}
    return replace(source, parameters=parameters, formulas=formulas, notes=notes)


def _narrower(one: Declaration, other: Declaration) -> Declaration:
    """Of a parameter that two samples have."""
    ranges = np.array([each.bounds for each in (one, other) if each.bounds is not None])
    bounds = (ranges[:, 0].max(), ranges[:, 1].min()) if len(ranges) else None
    return replace(other, bounds=bounds, confined=one.confined or other.confined)


def _merged(name: str, own: Declaration, given: Declaration) -> Declaration:
    if own.confined and given.bounds is not None:
        low, high = np.asarray(own.bounds).tolist()
        with located("its hypotheses are not shown to be a polynomial, and no degree is stated"):
            check_within(name, given.bounds, (low, high))
    usual = vars(Declaration())
    stated = {key: value for key, value in vars(given).items() if value is not usual[key]}
    return replace(own, **stated)


def _sharing_staterror(
    channel: Channel, whole: Template, pieces: Sequence[Template], shares: Floats
) -> tuple[list[Template], dict[str, Declaration]]:
    """The whole's keeps its width, which HistFactory finds from the sum of the nominal yields."""
    found, declared = list(pieces), {}
    roots = np.sqrt(np.abs(shares) / np.abs(shares).sum(axis=0))
    for name, (kind, errors) in whole.per_bin.items():
        found = [
            replace(each, per_bin={**each.per_bin, name: PerBin(kind, errors * root)})
            for each, root in zip(found, roots, strict=True)
        ]
        if not np.allclose(shares.sum(axis=0), 1):
            carriers = [each for each in channel.templates if name in each.per_bin]
            sizes = np.array([each.per_bin[name].errors for each in carriers])
            nominal = np.sum([each.nominal for each in carriers], axis=0)
            declared[name] = signed(nominal, np.hypot.reduce(np.abs(sizes)))
    return found, declared
