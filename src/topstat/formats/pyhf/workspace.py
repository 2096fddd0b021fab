"""A checked pyhf workspace, and the binned models that are read from one or written as one."""

import os
from collections.abc import Collection, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from topstat._support.arrays import Floats
from topstat._support.errors import InputError, located, unknown_name
from topstat._support.storage.files import AnyPath, atomic_file, is_packed, read_json, write_json
from topstat.events.reading import as_events
from topstat.events.table import TableLike
from topstat.formats import stored
from topstat.formats.pyhf.approximation import LARGEST_DISTANCE
from topstat.formats.pyhf.bins_file import Binning
from topstat.formats.pyhf.checks import check_workspace
from topstat.formats.pyhf.names import is_correction
from topstat.formats.pyhf.patches import apply_patch
from topstat.formats.pyhf.placing import written_around_data
from topstat.formats.pyhf.reading import read_channels, read_measurement
from topstat.formats.pyhf.same_events import without_correlation_shift
from topstat.model.base import Original
from topstat.model.binned.interpolation import HistosysCode, NormsysCode
from topstat.model.binned.model import BinnedModel
from topstat.model.binned.quantities import for_other_tools
from topstat.model.binned.specification import Specification, check_dropped
from topstat.model.binned.uses import uses_of, with_channels


@dataclass(frozen=True, eq=False)
class Workspace:
    """A binned model and its data in pyhf's JSON format (HistFactory), checked when it is made.

    `Workspace.load` reads one, and `build_workspace` makes one from histograms. Its `model` is the
    likelihood to fit.

    Parameters
    ----------
    spec
        The JSON as a dict, with its "channels", "observations", "measurements" and "version".
    binning
        How events fall into the bins, which pyhf's format does not say. It is needed to fit events
        or to draw toys from them, and is kept in a `.bins.json` file beside the workspace.
    path
        The file that error messages name.

    Examples
    --------
    150 events over a background of 100 ± 10 are 1 ± √(150 + 10²)/50 times a signal of 50:

    >>> import pyhf, topstat
    >>> source = pyhf.simplemodels.uncorrelated_background([50], [100], [10])
    >>> spec = pyhf.Workspace.build(source, [150, *source.config.auxdata])
    >>> result = topstat.fit(topstat.Workspace(dict(spec)).model())
    >>> print(f"{result['mu'].value:.2f} ± {result['mu'].error:.2f}")
    1.00 ± 0.32
    """

    spec: dict[str, Any]
    binning: Binning | None = None
    path: Path | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        with self.named():
            check_workspace(self.spec)
            self._check_binning()
            uses_of(read_channels(self.spec, self.binning or Binning()))

    def __repr__(self) -> str:
        return f"<Workspace: {', '.join(f'{c} ({n} bins)' for c, n in self.channels.items())}>"

    @classmethod
    def of(
        cls,
        source: Specification,
        measurement: str = "",
        centres: Mapping[str, float] | None = None,
        distance: float = LARGEST_DISTANCE,
    ) -> Self:
        """A specification, written for stock pyhf: see `formats.pyhf.stretching`."""
        measurement = measurement or ("asimov" if source.asimov else "fit")
        return cls(*written_around_data(for_other_tools(source), measurement, centres, distance))

    @classmethod
    def load(cls, path: AnyPath) -> Self:
        """Read a workspace, and the `.bins.json` file beside it if there is one.

        Parameters
        ----------
        path
            The JSON file, which may be gzipped.

        Returns
        -------
        Workspace
            The checked workspace.
        """
        return cls.from_file(read_json(path), path)

    @classmethod
    def from_file(cls, spec: Any, path: AnyPath) -> Self:
        """`load`, for a file whose contents have been read already."""
        binning = None
        if beside := next(filter(os.path.exists, binning_paths(path)), None):
            content = read_json(beside)
            with located(beside):
                binning = Binning.from_dict(content)
        return cls(spec, binning, path=Path(path))

    def save(self, path: AnyPath) -> None:
        """Write the workspace, and its binning beside it.

        Parameters
        ----------
        path
            The JSON file to write.
        """
        # `spec` is a plain dictionary, and may have been edited since it was checked.
        checked, beside = replace(self), binning_paths(path)[0]
        with atomic_file(path) as draft:
            write_json(draft, checked.spec)
            if self.binning is None:
                beside.unlink(missing_ok=True)
            else:
                write_json(beside, self.binning.to_dict())

    @property
    def channels(self) -> dict[str, int]:
        """Each channel's number of bins, in pyhf's order."""
        sizes = {c["name"]: len(c["samples"][0]["data"]) for c in self.spec["channels"]}
        return dict(sorted(sizes.items()))

    @property
    def measurements(self) -> list[str]:
        """The measurements' names. The first is the default."""
        return [measurement["name"] for measurement in self.spec["measurements"]]

    def patched(self, file: AnyPath, name: str | None = None) -> Self:
        """Apply a JSON patch, such as one that adds a signal to a published background model.

        Parameters
        ----------
        file
            The file of a JSON patch, or of a pyhf PatchSet.
        name
            Which patch of a PatchSet to apply.

        Returns
        -------
        Workspace
            A new workspace.
        """
        content = read_json(file)
        with located(file):
            return replace(self, spec=apply_patch(self.spec, content, name))

    def with_preparation(self, steps: Any) -> Self:
        """With an analysis's steps, if there are any, stored beside its bins."""
        if not (steps and self.binning):
            return self
        provenance = {**self.binning.provenance, "preparation": steps}
        return replace(self, binning=replace(self.binning, provenance=provenance))

    def without_channels(self, names: Iterable[str]) -> Self:
        """Leave some channels out.

        Parameters
        ----------
        names
            The channels to drop.

        Returns
        -------
        Workspace
            A new workspace, or this one if no channel is named.
        """
        dropped = set(names)
        if not dropped:
            return self
        with self.named():
            check_dropped(dropped, self.channels)
        spec, binning = dict(self.spec), self.binning
        for key in ("channels", "observations"):
            spec[key] = [entry for entry in spec[key] if entry["name"] not in dropped]
        if binning is not None:
            kept = {name: bins for name, bins in binning.channels.items() if name not in dropped}
            binning = replace(binning, channels=kept)
        smaller = replace(self, spec=spec, binning=binning)
        if not (binning and binning.same_events):
            return smaller
        # What was added to pyhf's error was sized for all the channels.
        return replace(self.of(smaller.specification(), self.measurements[0]), path=self.path)

    def specification(self, measurement: str | None = None) -> Specification:
        """One measurement in topstat's own terms; by default the first."""
        with self.named():
            if measurement is not None and measurement not in self.measurements:
                raise unknown_name("measurement", measurement, self.measurements)
            index = 0 if measurement is None else self.measurements.index(measurement)
            config = self.spec["measurements"][index]["config"]
            binning = self.binning or Binning()
            source = read_measurement(self.spec, binning, config)
        if not binning.same_events:
            return source
        return replace(without_correlation_shift(source), same_events=binning.same_events)

    def model(
        self,
        measurement: str | None = None,
        poi: str | Iterable[str] | None = None,
        *,
        histosys: HistosysCode = "code4p",
        normsys: NormsysCode = "code4",
    ) -> "HistogramModel":
        """The likelihood of one of the workspace's measurements.

        Parameters
        ----------
        measurement
            Its name; by default, the first.
        poi
            The parameter of interest, or several, in place of the measurement's. If no sample uses
            the measurement's own, the model has none.
        histosys
            How shapes are interpolated between the ±1σ variations, by pyhf's codes: "code4p" is
            smooth at zero, "code2" is a parabola, and "code0" is piecewise linear.
        normsys
            The same for rates: "code4" is smooth at zero, and "code1" is piecewise exponential.

        Returns
        -------
        HistogramModel
            The binned likelihood, which holds the workspace's observations.
        """
        source = replace(self.specification(measurement), histosys=histosys, normsys=normsys)
        with self.named():
            model = HistogramModel(source, self)
            measured = tuple(each["config"]["poi"] for each in self.spec["measurements"])
            model.original = Original(source, model.parameters, measured)
            return model if poi is None else model.with_parameters(model.parameters.with_poi(poi))

    def named(self) -> AbstractContextManager[None]:
        """A context that puts the workspace's file, if it has one, in front of an InputError."""
        return nullcontext() if self.path is None else located(self.path)

    def _check_binning(self) -> None:
        sizes = self.channels
        if self.binning and self.binning.poi:
            samples = (sample for channel in self.spec["channels"] for sample in channel["samples"])
            names = {modifier["name"] for sample in samples for modifier in sample["modifiers"]}
            if self.binning.poi.parameter not in names:
                with located("the POI of its binning"):
                    raise unknown_name("parameter", self.binning.poi.parameter, sorted(names))
        for name, channel in self.binning.channels.items() if self.binning else ():
            if channel.bins != sizes.get(name):
                raise InputError(
                    f"its binning gives channel {name!r} {channel.bins} bins, but the workspace "
                    f"has {sizes.get(name, 'no such channel')}; remake or remove its .bins.json"
                )


class HistogramModel(BinnedModel):
    """A binned likelihood, from `Workspace.model`, `build_model` or `load`.

    It holds its own observations. `cost()` hands it to iminuit, `asimov(values)` gives its expected
    data, and `save` and `to_workspace` write it.

    Attributes
    ----------
    parameters
        Their `names`, `start` values, `lower` and `upper` bounds, and which are `fixed`.
    """

    def __init__(self, specification: Specification, workspace: Workspace | None = None) -> None:
        super().__init__(specification, workspace.named if workspace else nullcontext)
        self._workspace = workspace

    def search_ceilings(self) -> Floats:
        """A correction to a rate's interpolation makes no new minimum, and searching is slow."""
        source, own, found = self.specification, self.parameters, super().search_ceilings()
        inputs = source.parsed.inputs
        if corrections := set(filter(is_correction, inputs)):
            plain = {name for each in corrections for name in inputs[each]}
            plain -= {name for each in inputs.keys() - corrections for name in inputs[each]}
            plain -= {*own.pois, *self.configuration.confined}
            found[np.isin(own.names, list(plain)) & own.constrained] = 0.0
        return found

    @property
    def is_workspace(self) -> bool:
        """Whether it was read from a workspace."""
        return self._workspace is not None

    @property
    def workspace(self) -> Workspace:
        """The workspace that it was read from, or else the one that it can be written as."""
        return self._workspace or self.to_workspace()

    def to_workspace(self, data: TableLike = None) -> Workspace:
        """The model as a workspace for stock pyhf.

        pyhf has no morphs or formulas, so their parameters are bounded to the range in which its
        modifiers follow them to 0.15σ.

        Parameters
        ----------
        data
            Events to be its observations; by default, it keeps the model's own.

        Returns
        -------
        Workspace
            Ready to `save`.
        """
        if data is None:
            return Workspace.of(
                self.as_set(), self._workspace.measurements[0] if self._workspace else ""
            )
        return self.with_observations(self.observed(as_events(data)))

    def with_observations(self, dataset: Floats) -> Workspace:
        """Its workspace, with the counts of one dataset as the observations."""
        weighted = self.weighted_rows(dataset)
        squares = weighted.squares if weighted else None
        return Workspace.of(self.as_set().with_observations(dataset[0, : self.bins], squares))

    def save(self, path: AnyPath) -> None:
        """Write the model exactly, as JSON for `topstat.load` and the command line.

        Parameters
        ----------
        path
            The file to write.
        """
        write_json(path, stored.to_dict(self.as_set()), indent=None)

    @classmethod
    def from_dict(
        cls, content: Mapping[str, Any], dropped: Collection[str] = ()
    ) -> "HistogramModel":
        """The model that `save` wrote, without the `dropped` channels and their parameters."""
        return cls.without_channels(stored.from_dict(content), dropped)

    @staticmethod
    def without_channels(source: Specification, dropped: Collection[str]) -> "HistogramModel":
        """A specification's model, without some channels and their parameters."""
        if dropped:
            check_dropped(dropped, source.slices)
            source = with_channels(source, [c for c in source.channels if c.name not in dropped])
        return HistogramModel(source)


def binning_paths(workspace: AnyPath) -> list[Path]:
    """Where a workspace's binning is stored, and where it is if only one of them was gzipped."""
    path = Path(workspace)
    packed = is_packed(path)
    name = f"{Path(path.stem if packed else path.name).stem}.bins.json"
    return [path.parent / (name + ".gz" * each) for each in (packed, not packed)]
