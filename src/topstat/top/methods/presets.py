"""General methods, with the defaults of a top-mass measurement in lepton + jets events."""

from topstat.methods.discriminant.method import Discriminant
from topstat.methods.gauss_gamma.method import GaussGammaMethod
from topstat.methods.neural_template import NeuralTemplate
from topstat.methods.registry import Preset
from topstat.top.variables.lepton_jets import MASS_BLIND

_CANDIDATES = ["mrec", "ht", "mjj", "met", "lepton_pt"]

GAUSS_GAMMA = Preset(GaussGammaMethod, default_observable="mrec")
NEURAL_MREC = Preset(NeuralTemplate, default_observable="mrec", optional_candidates=_CANDIDATES)
NEURAL_HT = Preset(NeuralTemplate, default_observable="ht", optional_candidates=_CANDIDATES)
DISCRIMINANT = Preset(Discriminant, default_observable="mrec", variables=list(MASS_BLIND))
