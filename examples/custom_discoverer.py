"""neotaxa compare digits --discoverers mixture,linkage,examples/custom_discoverer.py:Dense"""

import torch
from sklearn.cluster import DBSCAN

from neotaxa import Discoverer, Groups


class Dense(Discoverer):
    """DBSCAN on the rows that fit no class. The engine sees to the count and the sizes."""

    def propose(self, stage, memory):
        x, far = stage.features, stage.unfamiliar
        assignments = torch.full_like(far, -1, dtype=torch.int64)
        if len(memory):
            assignments[~far] = (x[~far] @ memory.prototypes.T).argmax(1)
        if far.any():
            found = DBSCAN(0.1, metric="cosine").fit_predict(x[far].cpu().numpy())
            assignments[far] = assignments.new_tensor(found + len(memory) * (found >= 0))
        return Groups(assignments)
