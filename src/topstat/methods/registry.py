"""The methods, by the names that users give them."""

from topstat.methods.base import Method
from topstat.methods.discriminant.method import Discriminant
from topstat.methods.gauss_gamma.method import GaussGammaMethod
from topstat.methods.multiclass.method import Multiclass
from topstat.methods.neural_template import NeuralHt, NeuralMrec
from topstat.methods.surface.method import Surface
from topstat.methods.template import Template
from topstat.top.methods.full_event.method import FullEvent
from topstat.top.methods.matrix_element.method import MatrixElementMethod

METHODS: dict[str, type[Method]] = {
    "gauss-gamma": GaussGammaMethod,
    "neural-mrec": NeuralMrec,
    "neural-ht": NeuralHt,
    "surface": Surface,
    "multiclass": Multiclass,
    "discriminant": Discriminant,
    "template": Template,
    "matrix-element": MatrixElementMethod,
    "full-event": FullEvent,
}
