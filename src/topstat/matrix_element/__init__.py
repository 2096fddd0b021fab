"""The leading-order probability of a lepton + jets tt̄ event, and what goes into it."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
