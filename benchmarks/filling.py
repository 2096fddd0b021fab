"""Filling histograms from ntuples, beside cabinetry, on one core.

    python examples/lhc_scale/generate.py FOLDER
    python benchmarks/filling.py FOLDER/analysis.toml [EVERY]

Both fill the nominal samples and every EVERY-th systematic (default 6), and the histograms are
compared. Families are left out: cabinetry would read the whole vector for each member.
"""

import re
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import cabinetry
import numpy as np

from topstat.analysis.build.from_histograms import TemplateBuilder
from topstat.analysis.config.methods import chosen_methods
from topstat.analysis.config.plan import Plan
from topstat.analysis.config.schema import Analysis
from topstat.analysis.samples.cache import Cache
from topstat.analysis.samples.files import Inputs
from topstat.analysis.samples.filling import Filler
from topstat.analysis.samples.histograms import Key
from topstat.analysis.samples.preparer import Preparer
from topstat.events.formats import file_and_tree


def location(files):
    (source,), *_ = files.values()
    path, tree = file_and_tree(source)
    return {"SamplePath": str(path), "Tree": tree or "nominal"}


def cut_for(analysis, channel):
    """In uproot's syntax. cabinetry's own bins cut the observable that it fills."""
    cuts = [*analysis.selection.cuts, *analysis.subsamples[channel].cut.split(" and ")]
    for name, spec in analysis.observables.items():
        cuts += [f"{name} >= {spec.range[0]}", f"{name} <= {spec.range[1]}"]
    return " & ".join(f"({cut})" for cut in cuts)


def cabinetry_configuration(analysis, binnings, names, folder, out):
    """The configuration, and the file in which cabinetry puts each of topstat's histograms."""
    regions, samples, systematics, files = [], [], [], {}
    for channel, binning in binnings.items():
        ((observable, edges),) = binning.edges.items()
        region = {"Variable": observable, "Filter": cut_for(analysis, channel)}
        regions.append({"Name": channel, "Binning": edges.tolist(), **region})
    labels = {}
    for sample, spec in analysis.samples.items():
        for value, sources in spec.files.items():
            label = f"{sample}{value or ''}".replace(".", "p")
            samples.append({"Name": label, "Weight": "weight", **location({value: sources})})
            labels |= {sample: label} if value in (None, analysis.parameter.reference) else {}
            files |= {(Key(sample, value), c): f"{c}_{label}" for c in binnings}
    for name in names:
        varied = analysis.varied_samples(name)
        for place, variation in enumerate(analysis.systematics[name].variations):
            for region in regions:
                up = {"Weight": f"weight * ({variation.weight})"} if variation.weight else {}
                if variation.files or variation.tree:
                    up |= location(analysis.files_of(varied[0], variation))
                for key in ("Variable", "Filter") if variation.replace else ():
                    up[key] = re.sub(
                        r"\w+", lambda w, v=variation: v.replace.get(w[0], w[0]), region[key]
                    )
                channel, label = region["Name"], f"{name}-{place}"
                entry = {"Name": label, "Type": "NormPlusShape", "Regions": channel, "Up": up}
                systematics.append(
                    entry | {"Down": {"Symmetrize": True}, "Samples": [labels[s] for s in varied]}
                )
                for sample in varied:
                    files[Key(sample, None, name, place), channel] = (
                        f"{channel}_{labels[sample]}_{label}_Up"
                    )
    general = {"InputPath": f"{folder}/{{SamplePath}}", "HistogramFolder": out}
    configuration = {"General": general, "Regions": regions, "Samples": samples}
    return configuration | {"Systematics": systematics}, files


def timed(work):
    start = time.process_time()
    return work(), time.process_time() - start


def main(path, every):
    analysis = Analysis.from_file(path)
    plain = [
        n for n, spec in analysis.systematics.items() if not (spec.members or spec.only_scales)
    ]
    names = plain[::every]
    preparer = Preparer(
        analysis, Inputs(path.parent, analysis.parameter.name), workers=1, cache=Cache(False)
    )
    methods = chosen_methods(analysis)
    nominal = replace(preparer, analysis=analysis.model_copy(update={"systematics": {}}))
    builder = TemplateBuilder(nominal, Plan.of(analysis, methods), methods["template"], None)
    binnings = builder.filler.binnings
    filled, ours = timed(lambda: Filler(preparer, binnings).fill(names))
    with tempfile.TemporaryDirectory() as out:
        configuration, files = cabinetry_configuration(analysis, binnings, names, path.parent, out)
        _, theirs = timed(lambda: cabinetry.templates.build(configuration))
        worst = max(
            np.abs(
                np.load(f"{out}/{file}.npz")["yields"] / filled.histograms[key][channel].values - 1
            ).max()
            for (key, channel), file in files.items()
        )
    print(f"{len(names)} systematics, {len(files)} histograms, which differ by at most {worst:.1e}")
    print(f"CPU seconds: topstat {ours:.1f}, cabinetry {theirs:.1f}; ratio {theirs / ours:.1f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 6)
