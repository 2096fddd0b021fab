"""The optional extras, and what to say when one is missing."""

import re
import shlex
from importlib.metadata import requires
from importlib.util import find_spec

from topstat._support.errors import InputError


def require_extra(extra: str, *modules: str) -> None:
    """Refuse to go on without these modules, and give the command that installs their extra.

    It names the extra's libraries, so it works wherever topstat itself came from.
    """
    if absent := [name for name in modules if find_spec(name) is None]:
        entries = (entry.partition(";") for entry in requires("topstat") or ())
        libraries = [
            library.strip()
            for library, _, marker in entries
            if re.search(f"extra == ['\"]{extra}['\"]", marker)
        ]
        raise InputError(
            f"this needs {' and '.join(absent)}, from topstat's {extra!r} extra; "
            f"install it with: pip install {shlex.join(libraries)}"
        )
