from .errors import InputError as InputError
from .events.reading import read as read
from .events.table import Events as Events
from .likelihood.binned.workspace import Workspace as Workspace
from .likelihood.unbinned.density import Axis as Axis
from .likelihood.unbinned.density import Density as Density
from .likelihood.unbinned.mixture import Mixture as Mixture
from .methods.surface.neural import NeuralSurface as NeuralSurface
