"""What cannot go with several histograms of the same events."""

from topstat._support.errors import InputError
from topstat.analysis.config.schema import Analysis
from topstat.methods.channels import ChannelMap


def check_same_events(analysis: Analysis, channels: ChannelMap, *, in_bins: bool) -> None:
    """Refuse keys that would ignore their correlation. `in_bins` is how toys are drawn."""
    inputs = {f"samples.{name}": spec for name, spec in analysis.samples.items()}
    for place, spec in (*inputs.items(), ("data", analysis.real_data)):
        if channels.histograms and spec and analysis.has_histograms(spec):
            raise InputError(
                f"histograms are filled from events, to count those that they share, but {place} "
                "has ready-made histograms; give its events, or use observables"
            )
    if not channels.shared:
        return
    plan, inference = analysis.ensemble, analysis.inference
    if plan.bootstrap:
        raise InputError(
            "ensemble.bootstrap resamples each bin alone, but histograms share their events; "
            "remove it, since the fit's error already has the simulation's statistics"
        )
    if in_bins and plan.counts not in (None, "poisson"):
        raise InputError(
            f'ensemble.counts = "{plan.counts}" fixes totals, which toys in bins cannot do when '
            'histograms share their events; remove it, or set draw = "events"'
        )
    if inference and (inference.limit or inference.significance) and inference.choice.get("toys"):
        raise InputError(
            "inference.toys cannot give a limit or a significance when histograms share their "
            "events; set asymptotic = true"
        )
