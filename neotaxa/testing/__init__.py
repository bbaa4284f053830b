"""The conformance suite for strategies, discoverers and classifiers."""

from neotaxa.testing.suite import (
    ConformanceError,
    check_classifier,
    check_discoverer,
    check_strategy,
)

__all__ = ["ConformanceError", "check_classifier", "check_discoverer", "check_strategy"]
