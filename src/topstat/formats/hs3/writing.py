"""A specification as an HS3 file with the same likelihood, in the dialect that ROOT reads."""

from typing import Any, TypeAlias

import numpy as np

from topstat._support.arrays import Floats
from topstat._support.errors import InputError, located
from topstat.formats.hs3 import nodes
from topstat.formats.hs3.exactness import check_exact
from topstat.formats.hs3.interpolation import OBJECTS
from topstat.formats.hs3.names import Names
from topstat.formats.roofit.bin_factors import pooled_widths
from topstat.formats.roofit.expressions import to_root
from topstat.model.binned.configuration import configure
from topstat.model.binned.specification import Channel, Specification, Template
from topstat.model.binned.uses import SMOOTH, SYSTEMATIC, uses_of
from topstat.model.parameters import FARTHEST

Json: TypeAlias = dict[str, Any]

_ANALYSIS, _PDF = "analysis", "simPdf"
# ROOT 6.40 takes only a number for a normsys's interpolation.
_ROOT_EXPONENTIAL = 1


def write(source: Specification) -> Json:
    """The file's contents. A model that they could not hold exactly is refused."""
    return _Writer(source).content()


class _Writer:
    def __init__(self, source: Specification) -> None:
        self.source, self.setup, self.uses = source, configure(source), uses_of(source)
        check_exact(source, self.setup)
        self.parameters, constraints = self.setup.parameters, self.setup.constraints
        self.formulas = source.parsed.needed_by([n for t in source.templates() for n in t.factors])
        samples = [template.name for template in source.templates()]
        self.names = Names(
            [*self.parameters.names, *self.uses, *self.formulas, *source.slices, *samples]
        )
        self._check_pairs()
        # By parameter: its constraint's width, which is zero if it has none, and its datum.
        self.widths, self.data, self.poisson = np.zeros((3, len(self.parameters)))
        self.widths[constraints.parameter] = constraints.width
        self.data[constraints.parameter] = self.setup.auxiliary
        self.poisson[constraints.parameter] = np.where(constraints.poisson, constraints.factor, 0)
        self.constraints, self.constants = dict[str, Json](), dict[str, float]()
        self.functions: list[Json] = []

    def content(self) -> Json:
        source, names = self.source, self.names
        for name in self.formulas:
            with located(f"the formula {name!r}"):
                text = to_root(source.formulas[name], names)
            self.functions.append(
                {"name": names(name), "type": "generic_function", "expression": text}
            )
        channels = [self._channel(channel) for channel in source.channels]
        dataset, labels = (
            "asimovData" if source.asimov else "obsData",
            [names(c.name) for c in source.channels],
        )
        data = [
            {"name": f"{dataset}_{label}", "type": "binned", "axes": node["axes"]}
            | {"contents": channel.observed.tolist()}
            for label, node, channel in zip(labels, channels, source.channels, strict=True)
        ]
        likelihood = {
            "name": _ANALYSIS,
            "distributions": [node["name"] for node in channels],
            "data": [node["name"] for node in data],
        }
        inputs = (name for name, kind in self.setup.kinds.items() if kind == SMOOTH)
        if extra := [own for name in inputs if (own := self._constraint(name))]:
            likelihood["aux_distributions"] = extra
        domains = self._domains()
        analysis = {
            "name": _ANALYSIS,
            "likelihood": _ANALYSIS,
            "parameters_of_interest": list(map(names, self.parameters.pois)),
            "domains": [each["name"] for each in domains[1:]],
        }
        return {
            "metadata": {"hs3_version": "0.2", "packages": [{"name": nodes.OWN}]},
            "analyses": [analysis],
            "likelihoods": [likelihood],
            "distributions": [*channels, *self.constraints.values()],
            **({"functions": self.functions} if self.functions else {}),
            "data": data,
            "domains": domains,
            "parameter_points": [{"name": nodes.DEFAULT_VALUES, "parameters": self._values()}],
            "misc": {"ROOT_internal": _root_notes(labels, dataset), nodes.OWN: self._notes()},
        }

    def _check_pairs(self) -> None:
        """ROOT names a sample's objects by joining its name and its channel's."""
        pairs = [(c.name, t.name) for c in self.source.channels for t in c.templates]
        for step in (1, -1):
            met: dict[str, tuple[str, str]] = {}
            for pair in pairs:
                if (other := met.setdefault("_".join(map(self.names, pair[::step])), pair)) != pair:
                    raise InputError(
                        f"ROOT would take sample {pair[1]!r} of {pair[0]!r} for sample "
                        f"{other[1]!r} of {other[0]!r}; rename one"
                    )

    def _channel(self, channel: Channel) -> Json:
        label, binning = self.names(channel.name), channel.binning
        axis: Json = {"min": 0, "max": channel.bins, "nbins": channel.bins}
        # With several axes, ROOT would give a staterror's widths to the wrong bins.
        if binning and binning.cells is None and binning.shape == (channel.bins,):
            axis = {"edges": next(iter(binning.edges.values())).tolist()}
        staterror = self._staterror(channel)
        node = {
            "name": nodes.CHANNEL_PREFIX + label,
            "type": nodes.HISTFACTORY,
            "axes": [{"name": f"obs_x_{label}", **axis}],
            "default_interpolation": dict(OBJECTS["code4"]),
            "samples": [self._sample(channel, each, staterror) for each in channel.templates],
        }
        if staterror:
            # ROOT looks here, and not at the modifiers. Its releases differ in the key.
            kind = self._kind(self._place(staterror, channel))
            node["staterror"] = {"constraint": kind, "constraint_type": kind}
        return node

    def _sample(self, channel: Channel, template: Template, staterror: str | None) -> Json:
        nominal, modifiers = template.nominal, list[Json]()
        data = {"contents": nominal.tolist()}
        for name in template.factors:
            if name in self.formulas:
                modifiers.append({"name": self.names(name), "type": "custom"})
            else:
                modifiers.append(self._modifier(name, "normfactor"))
        for name, (high, low) in template.rates.items():
            modifiers.append(self._modifier(name, "normsys"))
            modifiers[-1]["data"] = {"hi": float(high), "lo": float(low)}
            if self.source.normsys != "code4":
                modifiers[-1]["interpolation"] = _ROOT_EXPONENTIAL
        for name, (odd, even) in template.shapes.items():
            sides = {"hi": nominal + even + odd, "lo": nominal + even - odd}
            modifiers.append(self._modifier(name, "histosys"))
            modifiers[-1]["data"] = {key: {"contents": v.tolist()} for key, v in sides.items()}
            modifiers[-1]["interpolation"] = dict(OBJECTS["code4p"])
        for name, (_, errors) in template.per_bin.items():
            modifiers.append(self._bin_modifier(name, channel, name == staterror))
            if name == staterror and errors is not None:
                data["errors"] = np.abs(errors).tolist()
        return {"name": self.names(template.name), "data": data, "modifiers": modifiers}

    def _modifier(self, name: str, kind: str) -> Json:
        modifier = {"name": self.names(name), "parameter": self.names(name), "type": kind}
        i = self.setup.places[name].start
        if self.setup.kinds[name] in SYSTEMATIC and (self.widths[i], self.data[i]) == (1, 0):
            self.constants[nodes.NOMINAL_PREFIX + self.names(name)] = 0.0
            return modifier | {"constraint": "Gauss"}
        return modifier | ({"constraint_name": own} if (own := self._constraint(name)) else {})

    def _constraint(self, name: str) -> str | None:
        """The name of a single parameter's constraint, which is added if it is new."""
        i, own = self.setup.places[name].start, self.names(name)
        if not self.widths[i]:
            return None
        if (key := f"{own}Constraint") not in self.constraints:
            self.constants[datum := nodes.NOMINAL_PREFIX + own] = float(self.data[i])
            node: Json = {"type": "gaussian_dist", "x": own, "mean": datum}
            if tau := float(self.poisson[i]):
                node = {
                    "type": "poisson_dist",
                    "x": datum,
                    "mean": f"{own}_poisMean",
                    "integer": False,
                }
                self.constants[f"{own}_tau"] = tau
                self.functions.append(
                    {"name": node["mean"], "type": "product", "factors": [own, f"{own}_tau"]}
                )
            else:
                node["sigma"] = float(self.widths[i])
            self.constraints[key] = {"name": key, **node}
        return key

    def _place(self, name: str, channel: Channel) -> slice:
        """A per-bin factor's parameters in one channel."""
        first, use = self.setup.places[name].start, self.uses[name]
        if use.kind != "shapefactor":
            first += sum(each.bins for each in use.carriers if each.name < channel.name)
        return slice(first, first + channel.bins)

    def _kind(self, place: slice) -> str:
        return "Poisson" if self.poisson[place].any() else "Gauss"

    def _relative(self, place: slice) -> Floats:
        """Relative errors, and zero in the bins whose fixed parameter only fills a place."""
        idle = (self.widths[place] == 1) & (self.data[place] == 1)
        idle &= self.parameters.fixed[place] & (self.parameters.start[place] == 1)
        return np.where(idle, 0.0, self.widths[place])

    def _staterror(self, channel: Channel) -> str | None:
        """HS3 has one staterror in a channel, whose widths follow from the samples' errors."""
        for name in dict.fromkeys(name for each in channel.templates for name in each.per_bin):
            if self.uses[name].kind == "staterror":
                carriers = self.uses[name].carriers[channel]
                errors = (np.asarray(each.per_bin[name].errors) for each in carriers)
                widths = pooled_widths((each.nominal for each in carriers), errors)
                if np.allclose(widths, self._relative(self._place(name, channel)), 1e-13, 0):
                    return name
        return None

    def _bin_modifier(self, name: str, channel: Channel, is_staterror: bool) -> Json:
        place = self._place(name, channel)
        parameters = list(map(self.names, self.parameters.names[place]))
        modifier: Json = {"name": self.names(name), "type": "shapefactor", "parameters": parameters}
        if not self.widths[place].any():
            return modifier
        # Listed, these become ROOT's global observables, which its toys draw anew.
        for i in np.flatnonzero(self._relative(place)).tolist():
            self.constants[nodes.NOMINAL_PREFIX + parameters[i]] = float(self.data[place][i])
        modifier |= {"type": "staterror", "constraint": self._kind(place)}
        if is_staterror:
            return modifier
        return modifier | {"type": "shapesys", "data": {"vals": self._relative(place).tolist()}}

    def _domains(self) -> list[Json]:
        """All the ranges, and then the three sets by which ROOT knows each parameter's role."""
        parameters, axes = self.parameters, dict[str, Json]()
        for name, low, high in zip(
            parameters.names, parameters.lower, parameters.upper, strict=True
        ):
            ends = {"min": float(low), "max": float(high)}
            axes[name] = {"name": self.names(name)} | {
                k: v for k, v in ends.items() if abs(v) < FARTHEST
            }
        free = [name for name, fixed in zip(axes, parameters.fixed, strict=True) if not fixed]
        data = [{"name": name} for name in self.constants if name.startswith(nodes.NOMINAL_PREFIX)]
        sets = {
            nodes.DEFAULT_DOMAIN: list(axes.values()),
            f"{_ANALYSIS}_parameters_of_interest": [axes[name] for name in parameters.pois],
            f"{_ANALYSIS}_nuisance_parameters": [axes[n] for n in free if n not in parameters.pois],
            f"{_ANALYSIS}_global_observables": data,
        }
        return [
            {"name": name, "type": "product_domain", "axes": each}
            for name, each in sets.items()
            if each or name == nodes.DEFAULT_DOMAIN
        ]

    def _values(self) -> list[Json]:
        own = self.parameters
        return [
            {"name": self.names(name), "value": value, "const": fixed}
            for name, value, fixed in zip(
                own.names, own.start.tolist(), own.fixed.tolist(), strict=True
            )
        ] + [
            {"name": name, "value": value, "const": True} for name, value in self.constants.items()
        ]

    def _notes(self) -> Json:
        parameters = {}
        for name in self.setup.places:
            own = self.source.declared(name)
            bounds = "usual" if own.bounds is None else "soft" if own.soft else None
            parameters[name] = {"group": own.group, "bounds": bounds, "confined": own.confined}
        notes = {
            "names": self.names.changed,
            "parameters": parameters,
            "groups": {name: list(members) for name, members in self.source.groups.items()},
            "floored": {
                channel.name: names
                for channel in self.source.channels
                if (names := [t.name for t in channel.templates if t.shaping == "floored"])
            },
            "asimov": self.source.asimov,
        }
        return nodes.OwnNotes.from_dict(notes).model_dump(exclude_defaults=True)


def _root_notes(labels: list[str], dataset: str) -> Json:
    """What lets ROOT join the channels into one pdf and one dataset, and fit them bin by bin."""
    index = {"index_cat": "channelCat", "indices": list(range(len(labels))), "labels": labels}
    names = [nodes.CHANNEL_PREFIX + label for label in labels]
    sums = [*names, *(f"{label}_model" for label in labels)]
    return {
        "ModelConfigs": {_ANALYSIS: {"mcName": "ModelConfig", "pdfName": _PDF}},
        "attributes": {name: {"tags": ["BinnedLikelihood", "GenerateBinned"]} for name in sums},
        "combined_datasets": {dataset: index},
        "combined_distributions": {_PDF: {"distributions": names, **index}},
    }
