"""The study's events and likelihoods: exactly four jets, and no use of b-tags, as DØ had it."""

from dataclasses import dataclass

import topstat
from topstat import Axis, Component, Events, Experiment, Grid, Mixture, Pool
from topstat.events.expressions import passes
from topstat.events.selection import keep_jets
from topstat.samples import SAMPLES

JETS = "jet_pt > 15 and abs(jet_eta) < 2"
CUT = f"lepton_pt > 20 and abs(lepton_eta) < 1.1 and met > 20 and count({JETS}) == 4"
MASSES = (160, 165, 170, 175, 180, 185, 190)
MTOP = Axis("mtop", 140, 210, 15, 175)
MW = Axis("mw", 66.4, 94.4, 11, 80.4)
JES = Axis("jes", 0.8, 1.2, 9, 1)
F0 = Axis("f0", 0, 1, 4, 0.7)


def halves(name):
    """A bundled sample's training and test events, after the selection."""
    events = keep_jets(topstat.read(SAMPLES / f"{name}.parquet", layout="topstat"), JETS)
    return topstat.split(events.take(passes(CUT, events)))


@dataclass(frozen=True)
class Study:
    """Held-out events, and the likelihood without and with the purity cut, and calibrated."""

    signal: dict[int, Events]
    wjets: Events
    multijet: Events
    plain: Experiment
    pure: Experiment
    calibrated: Mixture
    toys: int

    @classmethod
    def of(cls, events, toys, points):
        """Everything is learned from the training halves."""
        (ttbar, _), (wjets, held_out) = halves("ttbar_175"), halves("wjets")
        transfer = topstat.TransferFunctions.fit(ttbar)
        # An event that is hard to integrate counts as background, so it needs no second try.
        model = topstat.MatrixElement(transfer=transfer, tags=False, points=points, tolerance=None)
        plain = Experiment(model, CUT, uncalibrated=True).with_background(wjets)
        # The reference has more events, since most checks rest on it alone.
        sizes = {mass: events * (2 if mass == 175 else 1) for mass in MASSES}
        signal = {m: halves(f"ttbar_{m}")[1].take(slice(size)) for m, size in sizes.items()}
        backgrounds = held_out.take(slice(2 * events)), Events.concatenate(halves("multijet"))
        spanning = [halves(f"ttbar_{m}")[0].take(slice(events)) for m in range(140, 211, 5)]
        calibrated = plain.calibrated(MTOP, Events.concatenate(spanning), wjets)
        pure = plain.with_purity_cut(ttbar, wjets, 0.7)
        return cls(signal, *backgrounds, plain, pure, calibrated, toys)

    def pool(self, signal, background, *, mass=175, multijet=0.0, selection=None, counts="poisson"):
        """Toys that expect these numbers of events, counted after any `selection`."""
        parts = [
            ("ttbar", self.signal[mass], signal, 0),
            ("wjets", self.wjets, background * (1 - multijet), 1),
            ("multijet", self.multijet, background * multijet, 1),
        ]
        components = [
            Component(name, events.take(selection(events)) if selection else events, size, process)
            for name, events, size, process in parts
            if size
        ]
        return Pool(components, {"mtop": mass}, counts)

    def test(self, mixture, pools, poi=None):
        """The summary of an ensemble, by default of the grid's parameter."""
        if poi:
            mixture = mixture.with_parameters(mixture.parameters.with_poi(poi))
        return topstat.ensemble(mixture, pools, toys=self.toys, seed=1).summary

    @property
    def for_mass(self):
        """The mass likelihoods, by name."""
        experiments = {"no cut": self.plain, "Pb cut": self.pure}
        plain = {name: each.mixture(Grid(MTOP)) for name, each in experiments.items()}
        return {"calibrated": self.calibrated, **plain}
