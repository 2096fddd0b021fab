"""Random datacards that between them have every kind of line that topstat reads."""

import hist
import numpy as np
import uproot

PROCESSES = ("sig", "tt", "fakes")


def random_card(folder, seed):
    """Two channels of histograms and one that only counts."""
    rng = np.random.default_rng(seed)
    columns = [(channel, process) for channel in ("a", "b", "count") for process in PROCESSES]
    kinds = {"s0": "shape", "s1": "shape?", "s2": "shapeU", "n0": "shapeN", "n1": "shapeN?"}
    entries, rates, histograms = {name: [] for name in kinds}, [], {}
    totals = {"a": np.zeros(4), "b": np.zeros(3), "count": np.zeros(1)}
    for channel, process in columns:
        size = len(totals[channel])
        nominal = rng.uniform(20, 60, size) * {"sig": 0.5, "tt": 3, "fakes": 0.3}[process]
        if size > 1 and process == "fakes" and rng.random() < 0.4:
            nominal[0] = rng.choice([0, -0.5])
        events = rng.choice([0.6, 3, 8, 40, 900], size, p=[0.05, 0.15, 0.2, 0.2, 0.4])
        histograms[f"{channel}/{process}"] = nominal, nominal**2 / events
        totals[channel] += nominal.clip(0)
        rates.append(nominal.sum())
        family = rng.choice(["s", "s", "n"])
        for name, kind in kinds.items():
            if size > 1 and name[0] == family and rng.random() < 0.7:
                entries[name].append(rng.choice(["1", "1", "0.5", "2"]))
                for side in ("Up", "Down"):
                    varied = nominal * rng.normal(1, rng.choice([0.002, 0.05]), size)
                    histograms[f"{channel}/{process}_{name}{side}"] = varied, 0 * varied
            else:
                entries[name].append("0.93/1.04" if "?" in kind and rng.random() < 0.4 else "-")
    data = {channel: rng.poisson(total) for channel, total in totals.items()}
    with uproot.recreate(folder / "input.root") as file:
        histograms |= {f"{channel}/data_obs": (n, n) for channel, n in data.items()}
        file.update({name: _histogram(*each) for name, each in histograms.items()})

    def line(head, *choices):
        return f"{head} {' '.join(rng.choice([*choices, '-', '-'], len(columns)))}"

    count = int(rng.choice([0, 12]))
    gamma = ["-"] * 8 + [repr(float(rates[8] / (count or 5)))]
    rates[8] *= count > 0
    optional = [
        line("flat lnU", "1.2"),
        line("gamma gmM", "0.1"),
        line("straight trG", "0.05", "-0.2"),
        "k rateParam * tt 1.1 [0.2,3]\nk param 1 -0.1/+0.2",
        "c extArg 0.1 [-1,1]\nc param 0 0.2\nf rateParam b fakes exp(-@0)*max(1.0,2-@0) c",
        "held extArg 1.5 [const]\nsquare rateParam a tt @0*@0/2.25 held",
        "free rateParam a fakes 1",
        "nuisance edit freeze rate1",
        f"a autoMCStats {rng.choice([0, 5, 10, 50])} {rng.integers(2)} {rng.integers(1, 3)}",
        f"b autoMCStats {rng.choice([-1, 0, 10])} {rng.integers(2)}",
    ]
    lines = [
        "imax 3\njmax *\nkmax *\nshapes * count FAKE",
        "shapes * * input.root $CHANNEL/$PROCESS $CHANNEL/$PROCESS_$SYSTEMATIC",
        f"bin a b count\nobservation -1 -1 {data['count'][0]}",
        f"bin {' '.join(channel for channel, _ in columns)}",
        f"process {' '.join(PROCESSES * 3)}\nprocess {'0 1 2 ' * 3}",
        f"rate {' '.join(map(str, rates))}",
        "rate0 lnN " + "1.03 " * len(columns),
        line("rate1 lnN", "1.1", "0.9/1.2", "1.02/1.05"),
        *(f"{name} {kind} {' '.join(entries[name])}" for name, kind in kinds.items()),
        f"side gmN {count} {' '.join(gamma)}",
        *(each for each in optional if rng.random() < 0.6),
        "rates group = rate0 rate1",
    ]
    (folder / "input.txt").write_text("\n".join(lines) + "\n")
    return folder / "input.txt"


def _histogram(values, variances):
    made = hist.Hist.new.Regular(len(values), 0, 1).Weight()
    made[...] = np.column_stack([values, variances])
    return made
