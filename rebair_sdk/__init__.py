"""Give any frozen image-restoration model real detail from reference photos.

The public names are listed in `__init__.pyi`. Each is imported on first use, so that importing
this package imports no torch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
