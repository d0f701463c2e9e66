"""Matplotlib figures. Each module is imported on first use, since Matplotlib loads slowly."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
