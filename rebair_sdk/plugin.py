"""What plugins may need beyond `rebair_sdk` and `rebair_sdk.ops`.

The names are listed in `plugin.pyi`. Each is imported on first use, so that listing the plugins
imports no torch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub("rebair_sdk", __file__)
