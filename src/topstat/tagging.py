"""The public names of `top.tagging` that are not in `topstat` itself."""

from topstat.top.tagging.event_weights import tagged_events, tagged_templates
from topstat.top.tagging.scale_factor import Measured, compound
from topstat.top.tagging.working_points import efficiencies

__all__ = ["Measured", "compound", "efficiencies", "tagged_events", "tagged_templates"]
