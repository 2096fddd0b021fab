"""How often the regions of a quadratic model hold the truth, in fresh data."""

from dataclasses import replace

import numpy as np
from eft_models import eft_model
from scipy import stats

from topstat.inference.asymptotics import Choice
from topstat.inference.neyman import NeymanTest
from topstat.inference.profile import Profile
from topstat.inference.wilks import WilksCheck

LEVELS = np.array([0.6827, 0.95])
# With this many toys, 68.3% and 95% are both whole numbers of 120ths, so their fewness is no bias.
TOYS = 119
TRUTHS = {
    "below zero": {"a": -0.25, "b": -0.3, "c": -0.2},
    "at zero": {"a": 0.0, "b": 0.0, "c": 0.0},
    "above zero": {"a": 0.25, "b": 0.3, "c": 0.15},
}


def quadratic_model(**options):
    return eft_model({"a": 0.03, "b": 0.0, "c": 0.08}, **options)


def accepted(model, truth, tests, experiments, seed):
    """[experiment, test, topstat or Wilks, level]: the default test at the truth, with few toys.

    Each of `tests` names the parameters of one region.
    """
    rng, found = np.random.default_rng(seed), []
    for _ in range(experiments):
        profile = Profile(model, model.generate(truth, 1, rng))
        check = WilksCheck(profile, Choice(seed=int(rng.integers(2**31)), workers=1))
        for names in tests:
            place = {name: truth[name] for name in names}
            p = wilks = stats.chi2.sf(profile.rise(profile.required(place)), len(names))
            if plan := check.plan(names, LEVELS.tolist()):
                test = NeymanTest(profile, names, replace(plan, toys=TOYS))
                p = test.p_value(tuple(place.values())).value
            found.append(np.greater.outer([p, wilks], 1 - LEVELS))
    return np.reshape(found, (experiments, len(tests), 2, len(LEVELS)))
