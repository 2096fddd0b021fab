"""Names that ROOT can read: letters, digits and underscores."""

import re
from collections.abc import Iterable

from topstat.formats.hs3 import nodes

_PLAIN = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
# ROOT gives these to objects of its own, and would take a parameter for one of them.
_RESERVED = re.compile(
    rf"({nodes.NOMINAL_PREFIX}|{nodes.CHANNEL_PREFIX}|obs_x_|mc_stat_).*"
    r"|.*(Constraint|_constraint|_model|_tau|_sigma|_poisMean|_epsilon|_shapes|_scaleFactors)"
    r"|channelCat|simPdf|PI|EULER"
)


class Names:
    """The file's name for each of a model's. `changed` leads back from those that differ."""

    def __init__(self, names: Iterable[str]) -> None:
        self.changed: dict[str, str] = {}
        self._names = dict.fromkeys(names, "")
        for name in self._names:
            own = name
            if not _PLAIN.fullmatch(name) or _RESERVED.fullmatch(name):
                own = re.sub(r"[^A-Za-z0-9_]", "_", re.sub(r"\[(\d+)\]$", r"_bin_\1", name))
                if not _PLAIN.fullmatch(own) or _RESERVED.fullmatch(own):
                    own = f"p_{own}_"
                while own in self._names or own in self.changed:
                    own += "_"
                self.changed[own] = name
            self._names[name] = own

    def __call__(self, name: str) -> str:
        return self._names[name]
