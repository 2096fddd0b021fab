"""Every measurement that the likelihood offers, on one pseudo-dataset."""

from dataclasses import replace

import numpy as np
from samples import F0, JES, MTOP, MW

import topstat
from topstat import Grid
from topstat.plotting.sections import Plot, Section
from topstat.plotting.tables import Table, with_interval

JES_PRIORS = (0.0, 0.01, 0.025, 0.05, 0.1)
MW_PRIORS = (0.0, 1.0, 3.0, 10.0)


def measurements(study, points):
    data = study.pool(24, 40, counts="fixed").pseudo_data([], np.random.default_rng(1))
    # The ensembles' few points would make one dataset's likelihood jagged.
    precise = study.plain.model.model_copy(update={"points": points})
    experiment, rows, scans = replace(study.plain, model=precise), [], []
    models = {"mtop, calibrated": study.calibrated}
    models |= {a.name: experiment.mixture(Grid(**{a.name: a})) for a in (MTOP, MW, JES, F0)}
    for name, model in models.items():
        result = topstat.fit(model, data)
        signal = 1 - result["background_fraction"].value
        value = with_interval(result[result.poi].value, *result.interval)
        rows.append([name, value, f"{signal:.2f}"])
        scans.append(topstat.scan(model, data).plot)
    planes = [
        topstat.scan_2d(experiment.mixture(Grid(MTOP, **{axis.name: axis})), data, y=axis.name).plot
        for axis in (JES, MW)
    ]
    items = [
        Table("One parameter at a time", ["", "fitted", "signal fraction"], rows),
        Plot.grid("scans", "Each with the others held, and the fraction fitted.", scans, 3),
        Plot.grid("planes", "The mass against the jet scale, and against the W's mass.", planes, 2),
        *under_priors(experiment.joint(data, Grid(MTOP, mw=MW, jes=JES))),
    ]
    text = "24 tt̄ events at 175 GeV, and 40 of W + jets. Uncalibrated errors are too small."
    return Section("One dataset", text, items)


def under_priors(joint):
    results = {
        way.__name__: [[way("mtop", {"jes": j, "mw": w}) for j in JES_PRIORS] for w in MW_PRIORS]
        for way in (joint.integrated, joint.profiled)
    }

    def plot(*, ax):
        for width, row in zip(MW_PRIORS, results["integrated"], strict=True):
            ax.plot(JES_PRIORS, [each.error for each in row], "o-", label=f"MW ± {width:g} GeV")
        ax.set(xlabel="width of the prior on the jet scale", ylabel="error on the mass [GeV]")
        ax.legend(frameon=False, fontsize="small")

    tables = [
        Table(
            f"The mass, with the jet scale and MW {way}",
            ["prior on MW", *(f"jes ± {width:g}" for width in JES_PRIORS)],
            [
                [f"{width:g}", *(with_interval(*each[:3]) + "*" * each.at_bound for each in row)]
                for width, row in zip(MW_PRIORS, rows, strict=True)
            ],
            "* The grid cuts it short." * any(each.at_bound for row in rows for each in row),
        )
        for way, rows in results.items()
    ]
    return [Plot.single("priors", "With both integrated out.", plot), *tables]
