"""The conformance suite for strategies."""

from neotaxa.testing.checks import ConformanceError, check_strategy

__all__ = ["ConformanceError", "check_strategy"]
