"""Naming what a result owes to the noise of the simulation."""

from collections.abc import Mapping
from typing import NamedTuple

from topstat.analysis.build.built import Built
from topstat.analysis.build.toys import Toys
from topstat.ensembles.shifts import Shift
from topstat.fitting.bounds import shortened
from topstat.formats.pyhf.names import VARIATION_NOISE
from topstat.plotting.tables import MISSING, Table

_CLEAR = 3.0
_CONSTRAINED = 0.9
_MOSTLY = 0.5
# Noise that makes this share of the information is worth a warning.
_NOISY = 0.1


class NoiseFindings(NamedTuple):
    """The variations that are noise, and a warning if that matters to the result."""

    tables: list[Table]
    warning: str


def noise_findings(built: Built, toys: Toys, shifts: Mapping[str, Shift]) -> NoiseFindings:
    """Find what rests on the templates' simulation noise."""
    shares = toys.template_noise.shares() if toys.template_noise else {}
    noises = {each.name: each.noise for each in built.nuisances}
    noises |= toys.noises
    rows = []
    for name, noise in noises.items():
        error, share = shares.get(name, (1.0, 0.0))
        constrained = error < _CONSTRAINED and share > _MOSTLY * (1 - error**2)
        # A noisy shape does no harm to an external shift that stands clear of its own error.
        clear = name in shifts and abs(shifts[name].value) > _CLEAR * shifts[name].error
        if constrained or (noise.dominates and not clear):
            figures = [f"{noise.size:.3g}", f"{noise.expected:.3g}", f"{noise.p_value:.2g}"]
            rows.append([name, *figures, f"{error:.2f}" if name in shares else MISSING])
    note = (
        f"The variations' noise makes about {built.noise_share:.0%} of the information on "
        f"{built.model.parameters.poi}. The parameter {VARIATION_NOISE} takes that out again."
    ) * bool(built.noise_share)
    warning = f"{note} Smooth them, or simulate more." * (built.noise_share > _NOISY)
    if rows:
        note = (
            "Constraints on these, or their shifts, come from the finite simulation. "
            f'Simulate more, set smooth = true, or keep part = "rate". {note}'
        )
    headings = ["variation", "χ² of its shape", "from noise alone", "p", "error after the fit"]
    title = "Variations that are noise" + ": none" * (not rows)
    tested = shares or any(noise.expected for noise in noises.values())
    listed = f"{title}: {shortened([row[0] for row in rows])}. {note}" if rows else note
    tables = [Table(title, headings if rows else [], rows, note, listed)] if tested else []
    return NoiseFindings(tables, warning)
