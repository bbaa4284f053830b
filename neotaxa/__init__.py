"""A continual discovery engine: find new classes in unlabelled data and keep the old ones.

The public names are listed in `__init__.pyi`. They load on first use, so that importing the package
does not import torch.
"""

import lazy_loader

__version__ = "0.1.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
