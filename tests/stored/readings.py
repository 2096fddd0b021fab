"""The numbers that a stored file gives when it is opened as a user would open it."""

import contextlib
import shutil

import pyarrow.parquet
from stored import matrix_element_files
from stored.classifier_files import reading_of as classifiers_reading

import topstat
from topstat._support.storage.records import RunRecord
from topstat.loading import dataset_for
from topstat.top.reconstruction.output import ReconstructedFile, merge_parts


def reading_of(path, scratch):
    if path.name == "ensemble":
        result = topstat.Ensemble.load(path)
        with contextlib.chdir(path.parent):
            replayed = topstat.replay(path, 7).twice_nll
        topstat.write_report(shutil.copytree(path, scratch / "copy"))
        figures = [result.summary.points[0].median.value, len(result.varied_toys), replayed]
        return [*figures, *result.column("twice_nll")]
    if path.name == "two-pois":
        result = topstat.Ensemble.load(path / "ensemble")
        figures = [
            number for run in ("ensemble", "shard") for number in reading_of(path / run, scratch)
        ]
        for poi in ("mu", "nu"):
            own = result.summary.of_poi(poi)
            figures += [own.points[0].median.value, own.points[0].pull_width.value]
            figures += [shift.value for shift in own.systematics.values()]
            figures += result.column("pull", poi=poi).tolist()
        return figures
    if path.name == "matrix-element":
        return matrix_element_files.reading_of(path)
    if path.name == "shard":
        record = RunRecord.load(path)
        return [record.toys, *pyarrow.parquet.read_table(path / "toys")["twice_nll"].to_pylist()]
    if path.name == "classifiers":
        return classifiers_reading(path)
    if path.name == "report.json":
        shutil.copy(path, scratch)
        return [topstat.write_report(scratch).read_text().count("<td>")]
    if path.name.startswith("reconstructed"):
        if "-of-" in path.name:
            path = merge_parts(sorted(path.parent.glob("*-of-*")), scratch / "whole.parquet").path
        return [ReconstructedFile.of(path).good, *topstat.read(path)["mrec"].tolist()]
    if path.suffix == ".parquet":
        return [float(topstat.read(path)["raw"].mean())]
    # A workspace alone is fitted to its own observations; events need its bins.
    model = topstat.load(path.with_name(path.name.replace(".bins", "")))
    data = (
        None
        if path.name in ("workspace.json", "binned.json.gz", "morph.json.gz", "datacard.json.gz")
        else path.with_name("data.parquet")
    )
    result = topstat.fit(model, dataset_for(model, data))
    return [result[result.poi].value, *result.interval, result.twice_nll]
