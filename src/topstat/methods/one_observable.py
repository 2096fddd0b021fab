"""Methods whose templates have a single observable."""

from typing import ClassVar

from topstat._support.errors import InputError
from topstat.methods.base import Method, Offer, Simulation


class OneObservable(Method):
    """By default it is `usual` or, if that is absent and not `required`, the analysis's first."""

    usual: ClassVar[str] = "mrec"
    required: ClassVar[bool] = False

    def obstacle(self, offer: Offer) -> str | None:
        if not self.observables and self.required and self.usual not in offer.observables:
            return f"there is no observable {self.usual!r}; name another in `observables`"
        return None

    def ranges(self, simulation: Simulation) -> dict[str, tuple[float, float]]:
        found = self.required or self.usual in simulation.ranges
        names = self.observables or [self.usual if found else next(iter(simulation.ranges))]
        return Method.ranges(self.model_copy(update={"observables": names}), simulation)

    def model_post_init(self, context: object) -> None:
        if len(self.observables or ()) > 1:
            raise InputError("observables: this method takes one; `surface` takes several")
