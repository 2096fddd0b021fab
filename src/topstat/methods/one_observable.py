"""Methods whose templates have a single observable."""

from typing import ClassVar

from topstat._support.errors import InputError
from topstat.methods.base import Method, Offer, Simulation


class OneObservable(Method):
    """Unless `observables` names one, it is a preset's `default_observable`, or else the first."""

    # Whether an analysis that lacks the default observable is refused, and not given its first.
    requires_default: ClassVar[bool] = False

    default_observable: str | None = None

    def obstacle(self, offer: Offer) -> str | None:
        wanted = self.default_observable if self.requires_default else None
        if wanted and not self.observables and wanted not in offer.observables:
            return f"there is no observable {wanted!r}; name another in `observables`"
        return None

    def ranges(self, simulation: Simulation) -> dict[str, tuple[float, float]]:
        name = self.default_observable
        if name is None or not (self.requires_default or name in simulation.ranges):
            name = next(iter(simulation.ranges))
        chosen = self.model_copy(update={"observables": self.observables or [name]})
        return Method.ranges(chosen, simulation)

    def model_post_init(self, context: object) -> None:
        if len(self.observables or ()) > 1:
            raise InputError("observables: this method takes one; `surface` takes several")
