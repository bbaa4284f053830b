"""Happy (Ma et al., NeurIPS 2024) and the baselines of its paper."""

from neotaxa.strategies.happy.method import Happy, SimGCD, SimGCDLwF

__all__ = ["Happy", "SimGCD", "SimGCDLwF"]
