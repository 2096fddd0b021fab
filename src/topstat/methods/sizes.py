"""The sizes that a method's settings may ask for: those that a saved model may have."""

from typing import Annotated

from pydantic import Field

from topstat._support.storage.settings import MOST_PARTS, WIDEST_LAYER
from topstat.unbinned.density import MOST_NODES

Nodes = Annotated[int, Field(ge=4, le=MOST_NODES)]
BinCount = Annotated[int, Field(ge=1, le=MOST_NODES - 1)]
Networks = Annotated[int, Field(ge=1, le=MOST_PARTS)]
Hidden = Annotated[
    list[Annotated[int, Field(ge=1, le=WIDEST_LAYER)]],
    Field(min_length=1, max_length=MOST_PARTS - 1),
]
