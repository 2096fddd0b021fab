"""Top-quark measurements and fast ensemble tests on pyhf and iminuit."""

import lazy_loader

# The public names are in __init__.pyi. Loading them on use keeps the command line quick.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
