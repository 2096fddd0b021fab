from .errors import InputError as InputError
from .events.table import Events as Events
from .likelihood.binned.workspace import Workspace as Workspace
from .methods.surface.neural import NeuralSurface as NeuralSurface
