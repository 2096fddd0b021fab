import numpy as np
import pytest
from analytic import Peak, signal_events

import topstat
from topstat.ensembles.measurement import Measurement


def test_information_that_is_template_noise_is_taken_out_of_the_interval():
    model = topstat.Mixture(Peak(), events=100)
    fit = topstat.fit(model, signal_events(np.random.default_rng(1), 100))
    summary = topstat.ensemble(model, toys=10).summary
    measured = Measurement.of(fit, summary, None, calibrate=False, noise_share=0.75)
    assert measured.value == fit["mass"].value
    assert measured.upper - measured.lower == pytest.approx(2 * np.ptp(fit.interval))
