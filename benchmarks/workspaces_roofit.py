"""The RooFit peer of `workspaces.py`: `pyhf json2xml`, `hist2workspace`, and a loop in C++."""

import copy
import json
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from workspaces_pyhf import Rate

SECONDS = 3.0
# Generating a large model's gradient can take minutes.
LONGEST_RUN = 60
BACKENDS = ("cpu", "codegen")

# The likelihood is built once, and only Migrad and Hesse are timed.
MACRO = """
void toys(const char *path, const char *backend, double budget) {
  using namespace RooFit;
  RooMsgService::instance().setGlobalKillBelow(FATAL);
  gErrorIgnoreLevel = kFatal;
  auto *workspace = TFile::Open(path)->Get<RooWorkspace>("combined");
  auto *config = static_cast<RooStats::ModelConfig *>(workspace->obj("ModelConfig"));
  auto *pdf = static_cast<RooSimultaneous *>(config->GetPdf());
  RooArgSet globals(*config->GetGlobalObservables()), parameters, truth;
  pdf->getParameters(config->GetObservables(), parameters);
  parameters.snapshot(truth);
  auto draw = [&] { return pdf->generate(*config->GetObservables(), Extended(), AllBinned()); };
  auto *nll = pdf->createNLL(*draw(), GlobalObservables(globals), EvalBackend(backend), Offset());
  RooMinimizer minimiser(*nll);
  minimiser.setMinimizerType("Minuit2");
  minimiser.setStrategy(0);
  minimiser.setPrintLevel(-1);
  minimiser.setPrintEvalErrors(-1);
  double seconds = 0;
  int fits = -1, valid = 0;
  while (seconds < budget && fits < 3000) {
    parameters.assign(truth);
    auto *counts = draw();
    if (!globals.empty()) {
      std::unique_ptr<RooDataSet> centres(pdf->generateSimGlobal(globals, 1));
      globals.assign(*centres->get(0));
    }
    nll->setData(*counts, false);
    clock_t start = clock();
    int status = minimiser.migrad();
    minimiser.hesse();
    // The first fit warms up.
    if (++fits) {
      seconds += double(clock() - start) / CLOCKS_PER_SEC;
      valid += status <= 1 && status >= 0;
    }
  }
  printf("RESULT %d %d %g\\n", fits, valid, seconds);
}
"""


def with_plain_names(spec):
    """ROOT refuses names with spaces or signs in them, or that start with a digit."""

    def plain(name):
        return "x" * name[0].isdigit() + re.sub(r"\W", "_", name)

    spec = copy.deepcopy(spec)
    configs = [measurement["config"] for measurement in spec["measurements"]]
    samples = [sample for channel in spec["channels"] for sample in channel["samples"]]
    named = [*spec["channels"], *spec["observations"], *spec["measurements"], *samples]
    named += [modifier for sample in samples for modifier in sample["modifiers"]]
    for entry in named + [setting for config in configs for setting in config["parameters"]]:
        entry["name"] = plain(entry["name"])
    for config in configs:
        config["poi"] = plain(config["poi"])
    return spec


def run(folder, *command):
    limited = ["sh", "-c", f'ulimit -t {LONGEST_RUN} && exec "$@"', "sh", *command]
    return subprocess.run(limited, cwd=folder, capture_output=True, text=True, check=True).stdout


def roofit_rate(workspace):
    """The better of RooFit's back ends, with Minuit2 at strategy 0."""
    if not (shutil.which("root.exe") and shutil.which("hist2workspace")):
        return Rate(0.0, "skipped: root and hist2workspace are not on PATH")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "spec.json").write_text(json.dumps(with_plain_names(workspace.spec)))
        (folder / "toys.C").write_text(MACRO)
        try:
            run(folder, Path(sys.executable).with_name("pyhf"), "json2xml", "spec.json")
            run(folder, "hist2workspace", "FitConfig.xml")
        except subprocess.SubprocessError as error:
            return Rate(0.0, f"the conversion failed: {error}")
        model = min(folder.rglob("*combined*model.root"))
        rates = {backend: backend_rate(folder, model, backend) for backend in BACKENDS}
    notes = "; ".join(f"{name} {str(rate).strip()}" for name, rate in rates.items())
    return Rate(max(rates.values()).per_second, notes)


def backend_rate(folder, model, backend):
    try:
        output = run(
            folder, "root.exe", "-l", "-b", "-q", f'toys.C("{model}","{backend}",{SECONDS})'
        )
    except subprocess.CalledProcessError as error:
        if -error.returncode in (signal.SIGKILL, signal.SIGXCPU):
            return Rate(0.0, f"(stopped after {LONGEST_RUN} s)")
        return Rate(0.0, f"(failed: {error.stderr.strip()[-200:]})")
    fits, valid, seconds = map(float, output.partition("RESULT")[2].split()[:3])
    return Rate(fits / seconds, f"({fits:.0f} toys, {valid / fits:.0%} valid)")
