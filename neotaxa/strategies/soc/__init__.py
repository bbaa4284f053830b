"""SoC: semantic orthogonal calibration for test-time prompt tuning."""

from neotaxa.strategies.soc.method import SoC

__all__ = ["SoC"]
