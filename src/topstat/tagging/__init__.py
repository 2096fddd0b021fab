"""b-tagging: networks for vertex-tagged jets, working points and scale factors."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
