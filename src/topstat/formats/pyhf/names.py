"""The names that topstat gives in a workspace, by which its reader knows their meaning again."""

import re

import numpy as np

from topstat.model.binned.specification import SIGNAL
from topstat.model.binned.uses import SIMULATION_GROUP

LUMI = "lumi"
VARIATION_NOISE = "noise_of_variations"
# The note that lists a model's free systematics, and the unit that they are stretched by.
FREE, FREE_UNIT = "free", 100.0
# The note that lists the parameters whose polynomial had no hypothesis to spare for a test.
INTERPOLATED = "interpolated"

_STRETCHED = re.compile(r"(.+)_(minus|plus)_([0-9]+(?:p[0-9]+)?)_over_([0-9]+(?:p[0-9]+)?)")


def stretched_name(name: str, reference: float, unit: float) -> str:
    """The name of (name − reference)/unit, such as mass_minus_172p5_over_1000."""
    shift, scale = (
        np.format_float_positional(abs(number), 10, fractional=False, trim="-").replace(".", "p")
        for number in (reference, unit)
    )
    return f"{name}_{'plus' if reference < 0 else 'minus'}_{shift}_over_{scale}"


def is_stretched(name: str) -> bool:
    """Whether a name is of that form."""
    return bool(_STRETCHED.fullmatch(name))


def unstretched(name: str) -> tuple[str, float, float] | None:
    """The arguments of `stretched_name` that give this name, if any do."""
    if not (found := _STRETCHED.fullmatch(name)):
        return None
    reference, unit = (float(each.replace("p", ".")) for each in found.groups()[2:])
    return found[1], -reference if found[2] == "plus" else reference, unit


def piece_name(sample: str, index: int) -> str:
    """The name of one of the pieces that a sample is written as."""
    return f"{sample}_{index + 1}"


def process_of(sample: str) -> str | None:
    """The signal, if the sample is one of its pieces."""
    return SIGNAL if sample.rstrip("0123456789") == f"{SIGNAL}_" else None


def total_name(channel: str) -> str:
    """The name of the factor on all of a channel's samples."""
    return f"{channel}_total"


def normfactor_name(channel: str, process: str) -> str:
    """The name of the factor on one process, which is neither its fraction nor its yield."""
    return f"{channel}_{process}_normfactor"


def staterror_name(channel: str, sample: str | None = None) -> str:
    """The name of a channel's staterror, or of one sample's, with no slash: pyhf refuses it."""
    return f"staterror_{channel}{'' if sample is None else f':{sample}'}".replace("/", "|")


def morphing_noise_name(sample: str, index: int) -> str:
    """The name of one part of the simulation's noise in a morph."""
    return f"morphing_noise_{sample}_{index + 1}".replace("/", "|")


def morphing_bias_name(sample: str, parameter: str) -> str:
    """The name of the bias that a morph may give one of its parameters."""
    return f"morphing_bias_{sample}_{parameter}".replace("/", "|")


def correction_name(systematic: str) -> str:
    """The stem of the formulas that give a systematic's rates another interpolation."""
    return f"{systematic}_interpolation"


def is_correction(formula: str) -> bool:
    """Whether a formula is one of those. It is 1 at zero and beyond ±1σ, and near 1 between."""
    return bool(re.search(r"_interpolation_[0-9]+$", formula))


def group_of(name: str) -> str | None:
    """The group of a nuisance parameter that topstat itself added."""
    if name.startswith(("morphing_noise_", VARIATION_NOISE)):
        return SIMULATION_GROUP
    return "morphing" if name.startswith("morphing_bias_") else None
