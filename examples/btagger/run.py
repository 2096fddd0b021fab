"""A neural b-tagger, from its training to a tt̄ cross-section: python run.py [--out FOLDER]"""

import argparse
import json
import sys
from pathlib import Path

import pyarrow.parquet as pq
from calibration import calibrate
from measurement import measure, weighted
from performance import against_cuts, maps

import topstat
from topstat._support.parallel import progress_bars
from topstat._support.storage.files import FORMAT
from topstat._support.storage.folders import Output, ResultFolder
from topstat.plotting.tables import Table
from topstat.report.classifiers import training_section
from topstat.report.contents import Contents, Headline, draw_sections
from topstat.report.page import REPORT_ENTRIES, write_page

SAMPLES = Path(__file__).with_name("samples")
WORKSPACES = ("scale_factor", "vertex_only", "workspace")
ENTRIES = (
    *REPORT_ENTRIES,
    *("tagger.json", "results.json"),
    *(f"{name}{suffix}" for name in WORKSPACES for suffix in (".json", ".bins.json")),
)
B_EFFICIENCIES = {"loose": 0.9, "medium": 0.8, "tight": 0.65}
USED = "loose"
# The share of events that make the pseudo-data and toys, and no network, cut or template.
# Tagged W + jets events are few, and a pool needs 100 effective ones.
HELD_OUT = {"ttbar": 1 / 2, "wjj": 2 / 3, "wbb": 2 / 3}


def read(name):
    """Tagged jets. Weights are cross-sections in pb, and for tt̄ shares of its cross-section."""
    paths = sorted(SAMPLES.glob(f"{name}*.parquet"))
    records = [json.loads(pq.read_schema(path).metadata[b"topstat"]) for path in paths]
    collisions, tables = sum(record["generated"] for record in records), []
    for path, record in zip(paths, records, strict=True):
        unit = record["pb_per_weight"] * record["generated"] / collisions
        unit /= record["inclusive_cross_section_pb"] if name == "ttbar" else 1
        tables.append(weighted(topstat.read(path), unit))
    return topstat.Events.concatenate(tables)


def analyse(folder, *, toys, quick):
    samples = {name: read(name) for name in HELD_OUT}
    # The networks are cross-applied, so the jets that train them can also make the templates.
    training, _ = topstat.split(samples["ttbar"], HELD_OUT["ttbar"])
    tagger = topstat.train_tagger(training.take(slice(20_000 if quick else None)))
    tagger.save(folder / "tagger.json")
    samples = {name: tagger.apply(jets) for name, jets in samples.items()}
    templates, pools = {}, {}
    for name, share in HELD_OUT.items():
        kept, held_out = topstat.split(samples[name], share)
        templates[name], pools[name] = (
            weighted(kept, 1 / (1 - share)),
            weighted(held_out, 1 / share),
        )
    points = {
        name: topstat.working_point(templates["ttbar"], b) for name, b in B_EFFICIENCIES.items()
    }

    rivals, gains = against_cuts(samples["ttbar"], quick=quick)
    sections = [training_section(tagger, "tagger"), maps(pools["ttbar"], points), rivals]
    calibration = calibrate(templates["ttbar"], pools["ttbar"], points[USED], folder, toys)
    measurement = measure(templates, pools, points[USED], calibration.scale_factor, folder, toys)
    sections += [*calibration.sections, *measurement.sections]

    results = {"format": FORMAT, "gains": gains} | calibration.results | measurement.results
    (folder / "results.json").write_text(json.dumps(results, indent=2) + "\n")
    headlines = [Headline(label="Scale factor", value=str(calibration.scale_factor))]
    contents = Contents(
        title="A neural b-tagger",
        subtitle=f"Pseudo-data from pp̄ collisions at 1.8 TeV, at the {USED} working point.",
        headlines=headlines + measurement.headlines,
        sections=draw_sections(sections, folder),
    )
    contents.save(folder)
    write_page(contents, folder)
    return [item for section in sections for item in section.items if isinstance(item, Table)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", default="btagger-results", help="the folder to write")
    parser.add_argument("--toys", type=int, default=20_000, help="in each ensemble")
    parser.add_argument("--quick", action="store_true", help="train and search on few jets")
    parser.add_argument("--overwrite", action="store_true", help="replace another run there")
    options = parser.parse_args()
    try:
        folder = ResultFolder.choose(
            Output(options.out, options.overwrite),
            "",
            entries=ENTRIES,
            settings={"quick": options.quick},
            toys=options.toys,
        )
        with progress_bars(), folder.writing() as draft:
            tables = analyse(draft, toys=options.toys, quick=options.quick)
    except topstat.InputError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    print(*tables, f"Report: {folder.path / 'report.html'}", sep="\n\n")


if __name__ == "__main__":
    main()
