from .errors import InputError as InputError
from .events.table import Events as Events
from .methods.surface.neural import NeuralSurface as NeuralSurface
