"""Random datacards, and Combine's likelihood for them in plain numpy."""

from dataclasses import dataclass

import hist
import numpy as np
import uproot
from scipy.special import xlogy

PROCESSES = ["sig", "top", "wjets"]


def write_histograms(path, histograms):
    """Each is its contents, or those and their errors."""
    with uproot.recreate(path) as file:
        for name, given in histograms.items():
            contents, errors = given if isinstance(given, tuple) else (given, np.zeros(len(given)))
            stored = hist.Hist.new.Reg(len(contents), 0, 1).Weight()
            stored[...] = np.transpose([contents, np.square(errors)])
            file[name] = stored


def smooth_step(x):
    x = np.clip(x, -1, 1)
    return (15 * x - 10 * x**3 + 3 * x**5) / 8


def log_normal(theta, down, up):
    odd, even = np.log(up / down) / 2, np.log(up * down) / 2
    return np.exp(theta * (odd + even * smooth_step(2 * theta)))


@dataclass
class Process:
    nominal: np.ndarray
    errors: np.ndarray
    shapes: dict  # by name: scale, up, down
    rate: tuple  # the factors of "norm", down and up


@dataclass
class Region:
    processes: dict
    data: np.ndarray
    statistics: tuple | None  # threshold, whether the signal counts, hist-mode


class RandomCard:
    """Two channels with shapes, floors, scales, a formula, a two-sided param and autoMCStats."""

    def __init__(self, seed):
        rng = np.random.default_rng(seed)
        self.kind = "shapeN" if seed % 3 == 2 else "shape"
        choices = [None, (0, 0, 1), (10, 0, 1), (5, 1, 2), (-1, 0, 1)]
        self.regions = {
            name: self._region(rng, bins, choices[(seed + i) % 5])
            for i, (name, bins) in enumerate({"el": 11, "mu": 3}.items())
        }

    def _region(self, rng, bins, statistics):
        processes = {}
        for name, size in zip(PROCESSES, (6, 30, 4), strict=True):
            nominal = size * rng.uniform(0.3, 1.5, bins)
            nominal[0] *= 0.1 if name == "top" else rng.choice([0, 1, -0.05])
            errors = np.abs(nominal) * rng.choice([0, 0.05, 0.2, 0.45, 1.1], bins)
            spread = 0.08 * np.abs(nominal) if name == "top" else 0.2 * size
            shapes = {
                shape: (rng.choice([1, 1, 0.5, 2]), *nominal + spread * rng.normal(size=(2, bins)))
                for shape in ("jes", "jer")
            }
            processes[name] = Process(nominal, errors, shapes, rng.uniform(0.8, 1.25, 2))
        total = sum(each.nominal.clip(0) for each in processes.values())
        return Region(processes, rng.poisson(total).astype(float), statistics)

    def write(self, folder):
        columns = [(c, p, own) for c, r in self.regions.items() for p, own in r.processes.items()]
        histograms = {f"{c}/data_obs": region.data for c, region in self.regions.items()}
        for channel, name, own in columns:
            histograms[f"{channel}/{name}"] = own.nominal, own.errors
            for shape, (_, up, down) in own.shapes.items():
                histograms[f"{channel}/{name}_{shape}Up"] = up
                histograms[f"{channel}/{name}_{shape}Down"] = down
        write_histograms(folder / "shapes.root", histograms)
        rows = [
            ["bin", *self.regions],
            ["observation", -1, -1],
            ["bin", *(channel for channel, _, _ in columns)],
            ["process", *2 * PROCESSES],
            ["process", 0, 1, 2, 0, 1, 2],
            ["rate", *[-1] * 6],
            ["norm", "lnN", *("{}/{}".format(*own.rate) for _, _, own in columns)],
            *([s, self.kind, *(own.shapes[s][0] for _, _, own in columns)] for s in ("jes", "jer")),
            ["k rateParam * top 1.1"],
            ["k param 1.1 -0.1/+0.2"],
            ["kw rateParam mu wjets sqrt(@0) k"],
            *([c, "autoMCStats", *r.statistics] for c, r in self.regions.items() if r.statistics),
        ]
        text = "shapes * * shapes.root $CHANNEL/$PROCESS $CHANNEL/$PROCESS_$SYSTEMATIC\n"
        (folder / "card.txt").write_text(text + "\n".join(" ".join(map(str, row)) for row in rows))
        return folder / "card.txt"

    def evaluate(self, values):
        """The bins' yields, −2 ln L up to a constant, and the autoMCStats parameters."""
        miss = values["k"] - 1.1
        value = sum(values[name] ** 2 for name in ("norm", "jes", "jer"))
        value += (miss / (0.1 if miss < 0 else 0.2)) ** 2
        yields, names = [], []
        for channel, region in self.regions.items():
            parts = {name: self._process(channel, name, values) for name in PROCESSES}
            total = sum(scale * shape for scale, shape in parts.values())
            for name, i, process, count in self._statistics(channel):
                x = values[name]
                errors = {p: parts[p][0] * own.errors[i] for p, own in region.processes.items()}
                if count:
                    total[i] += (x - 1) * parts[process][0] * parts[process][1][i]
                    value += 2 * count * (x - np.log(x))
                else:
                    total[i] += x * (
                        errors[process] if process else np.hypot.reduce([*errors.values()])
                    )
                    value += x**2
                names.append(name)
            yields.append(total)
            value += 2 * np.sum(total - xlogy(region.data, total))
        return np.concatenate(yields), value, names

    def _factor(self, channel, name, r, k):
        return {"sig": r, "top": k, "wjets": np.sqrt(k) if channel == "mu" else 1.0}[name]

    def _process(self, channel, name, values):
        own, statistics = self.regions[channel].processes[name], self.regions[channel].statistics
        scale = self._factor(channel, name, values["r"], values["k"])
        scale *= log_normal(values["norm"], *own.rate)
        least, shift = min(1, *(each[0] for each in own.shapes.values())), 0
        for shape, (size, *sides) in own.shapes.items():
            if not statistics or statistics[2] == 1:
                ratios = np.sum(sides, axis=1) / own.nominal.sum()
                sides = sides / ratios[:, None]
                if np.abs(ratios - 1).max() >= 1e-3:
                    scale *= log_normal(values[shape], *ratios[::-1] ** size)
            up, down = sides - own.nominal[None]
            if self.kind == "shapeN":
                filled = (np.array(sides) > 0) & (own.nominal > 0)
                up, down = np.log(np.where(filled, sides, 1) / np.where(filled, own.nominal, 1))
            x = size * values[shape]
            shift = shift + x / 2 * (up - down + (up + down) * smooth_step(x / least))
        shape = own.nominal * np.exp(shift) if self.kind == "shapeN" else own.nominal + shift
        shape = shape.clip(0)
        if self.kind == "shapeN" or not statistics:
            shape = shape * own.nominal.sum() / shape.sum()
        return scale, shape

    def _statistics(self, channel):
        """Each parameter's name, bin, process if it has one, and count if it is Poisson."""
        region = self.regions[channel]
        threshold, with_signal, _ = region.statistics or (-1, 0, 0)
        start = dict.fromkeys(("norm", "jes", "jer"), 0) | {"r": 1, "k": 1.1}
        parts = {name: self._process(channel, name, start) for name in PROCESSES}
        counted = PROCESSES[1 - with_signal :]
        for i in range(len(region.data) if threshold >= 0 else 0):
            total = sum(parts[p][0] * parts[p][1][i] for p in counted)
            variance = sum((parts[p][0] * region.processes[p].errors[i]) ** 2 for p in counted)
            if variance and round(total**2 / variance) > threshold:
                yield f"prop_bin{channel}_bin{i}", i, None, 0
            elif variance:
                for name, own in region.processes.items():
                    content, error = parts[name][1][i], own.errors[i]
                    if error:
                        count = round((content / error) ** 2)
                        is_few = content >= error and count <= threshold
                        yield f"prop_bin{channel}_bin{i}_{name}", i, name, count * is_few
