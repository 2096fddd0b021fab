from .event_weights import tagged_events as tagged_events
from .event_weights import tagged_templates as tagged_templates
from .scale_factor import Measured as Measured
from .scale_factor import compound as compound
from .working_points import efficiencies as efficiencies
