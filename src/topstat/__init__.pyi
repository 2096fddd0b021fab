from .errors import InputError as InputError
from .events.table import Events as Events
