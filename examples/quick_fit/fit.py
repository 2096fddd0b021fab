import matplotlib.pyplot as plt
from iminuit import Minuit
from iminuit.cost import NormalConstraint

import topstat

signal = topstat.NeuralSurface(["mt"]).fit("signal.csv", parameter="mw")
background = topstat.NeuralSurface(["mt"]).fit("background.csv")
model = topstat.Mixture(signal, background, background_fraction=(0.2, None))
cost = model.cost("data.csv") + NormalConstraint("background_fraction", 0.2, 0.02)
minuit = Minuit(cost, **model.start).migrad().minos()
print(minuit)
plt.figure(layout="constrained")
minuit.visualize()
plt.savefig("fit.png")
