"""Ways of turning simulated samples into a likelihood, and what their authors build on."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
