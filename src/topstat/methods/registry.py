"""The methods, by the names that users give them."""

from topstat.methods.base import Method
from topstat.methods.full_event.method import FullEvent
from topstat.methods.surface.method import Surface
from topstat.methods.template import Template

METHODS: dict[str, type[Method]] = {
    "surface": Surface,
    "template": Template,
    "full-event": FullEvent,
}
