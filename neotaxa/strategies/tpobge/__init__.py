"""TPOBGE: debiased prompt learning and a bimodal graph, solved anew at each stage."""

from neotaxa.strategies.tpobge.method import TPOBGE

__all__ = ["TPOBGE"]
