"""Write the ntuples, analysis.toml and truth.json: python generate.py FOLDER [--small]"""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

import awkward as ak
import numpy as np
import physics
import uproot

MASSES = (169.5, 171.5, 172.5, 173.5, 175.5)
REFERENCE, TRUE_MASS = 172.5, 172.8
SIMULATED = {"ttbar": 1_000_000, "single_top": 200_000, "wjets": 300_000}
CHUNK = 100_000
# Mass shifts in GeV. The first scale weight is the nominal one.
SCALES = np.array([0.0, 0.05, -0.04, 0.11, -0.08, 0.02, -0.06])
EIGENVECTORS = np.array([0.09, -0.08, 0.05, -0.06, -0.03, 0.04, 0.07, -0.07])
SYMMETRIC = np.array([0.04, -0.03, 0.02, 0.05])
OTHER_FILES = {"shower": 0.25, "colour": -0.18, "fast": 0.4, "fast_generator": 0.55, "copy": 0.0}


@dataclass(frozen=True)
class Plan:
    """The share of the full event counts, and the systematics that come in numbers."""

    share: float
    detector: np.ndarray
    jets: np.ndarray
    modelling: np.ndarray
    response: np.ndarray
    trees: np.ndarray
    replicas: np.ndarray

    @classmethod
    def of(cls, small):
        rng = np.random.default_rng(0)
        detector, jets, modelling, response, trees, replicas = (
            (4, 2, 2, 1, 1, 10) if small else (85, 30, 14, 5, 3, 100)
        )
        return cls(
            share=0.03 if small else 1.0,
            detector=rng.normal(0, 0.004, (detector, 6)),
            jets=rng.normal(0, 0.0012, (jets, 1)) * rng.uniform(0.6, 1.4, (jets, 2)),
            modelling=rng.normal(0, 0.06, modelling),
            response=rng.normal(0, 0.1, response),
            trees=rng.uniform(0.05, 0.15, trees),
            replicas=rng.normal(0.02, 0.07, replicas),
        )


def variations(plan, process, events, smearing):
    """The branches of the variations that share the nominal's tree."""
    added, features = {}, physics.features(events)
    for side, sign in (("up", 1), ("down", -1)):
        for i, sizes in enumerate(plan.detector):
            added[f"w_detector{i}_{side}"] = 1 + sign * sizes @ features
        for i, sizes in enumerate(plan.jets):
            for name, size in zip(("mrec", "mw"), sizes, strict=True):
                added[f"{name}_jes{i}_{side}"] = events[name] * (1 + sign * size)
        for i, shift in enumerate(plan.modelling if process == "ttbar" else ()):
            # These also change the sum of weights, as a generator's variations do.
            factor = 1 + sign * 0.1
            added[f"w_model{i}_{side}"] = factor * physics.moving_weight(smearing, sign * shift)
        for i, shift in enumerate(plan.response if process == "ttbar" else ()):
            added[f"mrec_response{i}_{side}"] = events["mrec"] + sign * shift
    if process == "ttbar":
        vectors = {"pdf": plan.replicas, "eigen": EIGENVECTORS, "alphas": SYMMETRIC}
        added |= {f"w_{n}": physics.moving_weight(smearing, s) for n, s in vectors.items()}
        scales = physics.moving_weight(smearing, SCALES).astype(np.float32)
        added["w_scale"] = ak.from_regular(ak.Array(scales))
    return added


def single_precision(branch):
    is_double = isinstance(branch, np.ndarray) and branch.dtype == np.float64
    return branch.astype(np.float32) if is_double else branch


def write(path, chunks):
    """Write each chunk's trees, in single precision."""
    with uproot.recreate(path, compression=uproot.ZSTD(1)) as file:
        trees = {}
        for chunk in chunks:
            for name, branches in chunk.items():
                stored = {key: single_precision(each) for key, each in branches.items()}
                if name in trees:
                    trees[name].extend(stored)
                else:
                    trees[name] = file.mktree(name, stored)


def simulate(plan, process, mass, rng, *, varied):
    total = round(SIMULATED[process] * plan.share)
    for first in range(0, total, CHUNK):
        size = min(CHUNK, total - first)
        events, smearing = physics.draw(process, mass, size, rng, first)
        events["weight"] = physics.signs(size, rng) * physics.EXPECTED[process] / SIMULATED[process]
        trees = {
            "nominal": events | (variations(plan, process, events, smearing) if varied else {})
        }
        for i, shift in enumerate(plan.trees if varied and process == "ttbar" else ()):
            for side, sign in (("up", 1), ("down", -1)):
                # Such trees are skimmed apart, so only event_id says which events they share.
                moved = events | {"mrec": events["mrec"] + sign * shift}
                kept = moved["mrec"] > 100
                trees[f"bjes{i}_{side}"] = {name: each[kept] for name, each in moved.items()}
        yield trees


def systematics(plan):
    """Each systematic's line, and the mass shift that each external one must give."""

    def sides(change):
        return ", ".join(f"{side} = {{ {change.format(side=side)} }}" for side in ("up", "down"))

    def family(branch, first, last, combine):
        members = f'members = {{ weight = "{branch}[{{i}}]" }}, indices = [{first}, {last}]'
        return f'{members}, combine = "{combine}", samples = "ttbar", renormalise = true'

    profiled = {
        "luminosity": ("rates", "up = 1.017, down = 0.983"),
        "single_top_rate": ("rates", 'up = 1.1, down = 0.9, samples = "single_top"'),
        "single_top_shape": (
            "rates",
            'up = { weight = "1 + (mw - 80) / 400" }, samples = "single_top", rate = false',
        ),
        "wjets_rate": ("rates", 'up = 1.2, down = 0.8, samples = "wjets", decorrelate = true'),
        "wjets_shape": (
            "rates",
            'up = { weight = "1 + (mrec - 150) / 2000" }, samples = "wjets", part = "split"',
        ),
        "copy": ("modelling", 'up = { files = "ttbar_copy.root" }'),
    }
    for i in range(len(plan.detector)):
        profiled[f"detector{i}"] = ("detector", sides(f'weight = "w_detector{i}_{{side}}"'))
    for i in range(len(plan.jets)):
        branches = f'replace = {{{{ mrec = "mrec_jes{i}_{{side}}", mw = "mw_jes{i}_{{side}}" }}}}'
        profiled[f"jes{i}"] = ("jets", f"{sides(branches)}, smooth = true, symmetrise = true")

    halves = (EIGENVECTORS[::2] - EIGENVECTORS[1::2]) / 2
    external = {
        "pdf": (
            "PDF",
            family("w_pdf", 0, len(plan.replicas) - 1, "replicas"),
            plan.replicas.std(ddof=1),
        ),
        "pdf_eigenvectors": (
            "PDF",
            family("w_eigen", 0, 7, "hessian") + ", confidence = 90",
            np.linalg.norm(halves) / 1.645,
        ),
        "alphas": ("PDF", family("w_alphas", 0, 3, "symmetric-hessian"), np.linalg.norm(SYMMETRIC)),
        "scales": ("modelling", family("w_scale", 1, 6, "envelope"), np.abs(SCALES).max()),
        "shower": (
            "modelling",
            'up = { files = "ttbar_shower.root" }, quote = "larger"',
            OTHER_FILES["shower"],
        ),
        "colour": (
            "modelling",
            'up = { files = "ttbar_colour.root" }, quote = "larger"',
            OTHER_FILES["colour"],
        ),
        "generator": (
            "modelling",
            'up = { files = "ttbar_fast_generator.root" }, '
            'reference = { files = "ttbar_fast.root" }',
            OTHER_FILES["fast_generator"] - OTHER_FILES["fast"],
        ),
    }
    for i, shift in enumerate(plan.modelling):
        line = sides(f'weight = "w_model{i}_{{side}}"') + ', samples = "ttbar", renormalise = true'
        external[f"model{i}"] = ("modelling", line, shift)
    for i, shift in enumerate(plan.response):
        line = sides(f'replace = {{{{ mrec = "mrec_response{i}_{{side}}" }}}}')
        external[f"response{i}"] = ("jets", f'{line}, samples = "ttbar"', shift)
    for i, shift in enumerate(plan.trees):
        external[f"bjes{i}"] = (
            "jets",
            sides(f'tree = "bjes{i}_{{side}}"') + ', samples = "ttbar"',
            shift,
        )
    lines = [
        f'{name} = {{ treatment = "{treatment}", group = "{entry[0]}", {entry[1]} }}'
        for treatment, entries in (("profiled", profiled), ("external", external))
        for name, entry in entries.items()
    ]
    return lines, {name: float(entry[2]) for name, entry in external.items()}


def generate(folder, small=False):
    folder.mkdir(parents=True, exist_ok=True)
    plan, rng = Plan.of(small), np.random.default_rng(1)
    for mass in MASSES:
        write(
            folder / f"ttbar_{mass}.root",
            simulate(plan, "ttbar", mass, rng, varied=mass == REFERENCE),
        )
    for name, shift in OTHER_FILES.items():
        write(
            folder / f"ttbar_{name}.root",
            simulate(plan, "ttbar", REFERENCE + shift, rng, varied=False),
        )
    for process in ("single_top", "wjets"):
        write(folder / f"{process}.root", simulate(plan, process, REFERENCE, rng, varied=True))
    counts = {name: rng.poisson(events * plan.share) for name, events in physics.EXPECTED.items()}
    parts = (physics.draw(name, TRUE_MASS, count, rng)[0] for name, count in counts.items())
    write(folder / "data.root", ({"nominal": events} for events in parts))
    lines, shifts = systematics(plan)
    head = Path(__file__).with_name("head.toml").read_text(encoding="utf-8")
    head = head.replace("mrec = 15, mw = 15", "mrec = 8, mw = 8") if small else head
    (folder / "analysis.toml").write_text(head + "\n".join(lines) + "\n", encoding="utf-8")
    (folder / "truth.json").write_text(json.dumps({"mtop": TRUE_MASS, "shifts": shifts}, indent=1))


if __name__ == "__main__":
    generate(Path(sys.argv[1]), "--small" in sys.argv)
