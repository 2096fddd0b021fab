"""Names that Combine can read: letters, digits and underscores."""

import re
from collections.abc import Hashable, Mapping
from typing import TypeVar

Key = TypeVar("Key", bound=Hashable)

_LONGEST = 120
_PLAIN = re.compile(rf"[A-Za-z][A-Za-z0-9_]{{0,{_LONGEST}}}")
# Combine gives these to objects of its own.
_RESERVED = re.compile(
    r"r|MH|data_obs|CMS_channel|CMS_th1x|CMS_fake(Obs|Weight)|model_[sb]|nuisancePdf|autoMCStats"
    r"|(prop_bin|n_exp_|n_obs_bin|pdf_bin|shapeSig_|shapeBkg_).*|.*_(In|Pdf)"
)


def legal_names(wanted: Mapping[Key, str]) -> dict[Key, str]:
    """A different name for each key. Those that are legal as they are have the first claim."""
    found, taken = dict[Key, str](), set[str]()
    for key, name in sorted(wanted.items(), key=lambda pair: not _is_legal(pair[1])):
        stem = name
        if not _is_legal(name):
            stem = re.sub(r"[^A-Za-z0-9_]+", "_", name)[: _LONGEST - 20].strip("_")
            stem = stem if _is_legal(stem) else f"x_{stem}_"
        own, number = stem, 1
        while own in taken:
            own = f"{stem}_{(number := number + 1)}"
        found[key] = own
        taken.add(own)
    return found


def _is_legal(name: str) -> bool:
    return bool(_PLAIN.fullmatch(name)) and not _RESERVED.fullmatch(name)
