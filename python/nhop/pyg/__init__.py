"""PyTorch Geometric's neighbour loaders, on nhop's samplers. Change the import, and the script runs on.

    from nhop.pyg import LinkNeighborLoader, NeighborLoader

They need no particular torch, and neither pyg-lib nor torch-sparse.
"""

from ._links import LinkNeighborLoader
from ._nodes import NeighborLoader

__all__ = ["LinkNeighborLoader", "NeighborLoader"]
