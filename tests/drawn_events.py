"""A detector and a selection for events that are drawn from the matrix element."""

from topstat import MatrixElement, TransferFunctions
from topstat.top.matrix_element.transfer import Response

TRANSFER = TransferFunctions(
    light=Response(
        shift=(-3.8, -0.03),
        width=(3.9, 0.095),
        tail_height=(0.05, 0.0005),
        tail_shift=(-25, -0.05),
        tail_width=(26, 0.1),
        tag_rate=0.04,
    ),
    b=Response(
        shift=(-6, 0),
        width=(5, 0.07),
        tail_height=(0.08, 0.0024),
        tail_shift=(-6, -0.17),
        tail_width=(16, 0.11),
        tag_rate=0.3,
    ),
)
MODEL = MatrixElement(transfer=TRANSFER, points=4096)
CUT = (
    "lepton_pt > 20 and abs(lepton_eta) < 1.1 and met > 20"
    " and all(jet_pt > 15 and abs(jet_eta) < 2)"
)


def changed(**settings):
    return MatrixElement(**{"transfer": TRANSFER, "points": 4096, "tolerance": None, **settings})
