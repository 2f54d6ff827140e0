"""A plugin-based benchmark suite for image retrieval.

Names are imported when first used, so that `import cbirbench` waits for neither torch nor numba.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
