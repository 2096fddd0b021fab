"""Errors with few toys, closely paired toys and discrete fitted values."""

import numpy as np
import pytest
from seed_scatter import (
    counting,
    from_events,
    from_few_events,
    from_histograms,
    rarely_changed_counts,
    rarely_changed_events,
    scatter_and_errors,
)

import topstat
from topstat.ensembles.discreteness import step_of
from topstat.ensembles.estimates import Quantiles
from topstat.ensembles.half_samples import HalfSamples, paired_noise
from topstat.ensembles.sources import OwnModel


def rms(errors):
    return np.sqrt(np.mean(np.square(errors)))


@pytest.mark.parametrize("case", [from_events, from_histograms, from_few_events])
def test_shifts_from_100_toys_scatter_by_their_errors(case):
    found = scatter_and_errors(case, toys=100, seeds=60)
    for name, (scatter, errors) in found.items():
        if name.startswith("shift"):
            assert errors.min() > scatter / 8, name
            # Few events give the errors a long tail, so the typical one is compared.
            # The scatter of 60 shifts is known to about 13%.
            assert np.median(errors) == pytest.approx(scatter, rel=0.5), name


@pytest.mark.parametrize("case", [rarely_changed_counts, rarely_changed_events])
def test_a_variation_that_changes_none_of_20_toys_still_has_its_error(case):
    found = scatter_and_errors(case, toys=20, seeds=60)
    shifts = [each for name, each in found.items() if name.startswith("shift")]
    # Only a handful of seeds move each median, so a scatter is known to about 40%, or by chance
    # comes out far too low. Their mean square is known to about 40% as well.
    for scatter, errors in shifts:
        assert errors.min() > scatter / 5 > 0
    assert 0.5 < rms([scatter / rms(errors) for scatter, errors in shifts]) < 1.6


@pytest.mark.parametrize("case", [from_events, from_histograms])
def test_a_variation_that_changes_nothing_has_no_error(case):
    model, source, systematics = case()
    same = source or systematics[0].nominal
    idle = topstat.Systematic("idle", same, same, same)
    shift = topstat.ensemble(model, source, toys=20, systematics=[idle]).summary.systematics["idle"]
    assert (shift.value, shift.error) == (0, 0)


@pytest.mark.parametrize("toys", [20, 21, 400, 5000])
@pytest.mark.parametrize("smearing", [1e-6, 0.03, 1.0])
def test_halves_give_the_scatter_of_paired_medians(toys, smearing):
    rng = np.random.default_rng(1)
    nominal = rng.standard_normal((400, toys))
    varied = nominal + smearing * rng.standard_normal(nominal.shape)
    pairs = zip(map(HalfSamples.of, nominal), map(HalfSamples.of, varied), strict=True)
    errors = [paired_noise(pair, np.sum) for pair in pairs]
    scatter = np.std(np.median(varied, axis=1) - np.median(nominal, axis=1))
    assert rms(errors) == pytest.approx(scatter, rel=0.2)


def test_failed_toys_are_left_out_of_the_halves():
    values = np.random.default_rng(2).standard_normal(4000)
    values[::2] = np.nan
    assert np.std(HalfSamples.of(values).medians) == pytest.approx(
        np.sqrt(np.pi / 2 / 2000), rel=0.45
    )


@pytest.mark.parametrize("figure", ["median", "width"])
def test_errors_from_20_toys_match_the_scatter(figure):
    samples = np.random.default_rng(3).standard_normal((3000, 20))
    found = [getattr(Quantiles(sample), figure)() for sample in samples]
    scatter = np.std([each.value for each in found])
    assert rms([each.error for each in found]) == pytest.approx(scatter, rel=0.15)


def test_only_discrete_values_have_a_step():
    rng = np.random.default_rng(4)
    free, counts = np.zeros(2000, dtype=bool), rng.poisson(3, 2000)
    assert step_of(0.4 * counts + rng.normal(0, 0.05, 2000), free, 0.7) == pytest.approx(0.4, 0.03)
    assert step_of(rng.gamma(3, size=2000), free, 1.7) is None
    two_minima = rng.normal(rng.choice([-4, 2], 2000), 0.2)
    assert step_of(two_minima, free, 0.2) is None


def test_a_shift_of_a_fraction_of_an_event_is_seen():
    model, _, systematics = from_few_events()
    shift = topstat.ensemble(model, toys=20_000, systematics=systematics).summary.systematics[
        "rate"
    ]
    # The medians of the counts themselves are 2, 2 and 3, which would give 0.21.
    assert shift.value == pytest.approx(0.1, abs=0.015)


def test_discrete_values_are_no_bias():
    sources = [OwnModel({"mu": mu}) for mu in (0.2, 0.5, 1.0, 2.0)]
    summary = topstat.ensemble(counting([2.4], [0.2], 0.3), sources, toys=4000).summary
    outcomes = [check.outcome for check in summary.checks if check.name.startswith("bias")]
    assert "fail" not in outcomes
    assert outcomes[2:] == ["pass", "pass"]
