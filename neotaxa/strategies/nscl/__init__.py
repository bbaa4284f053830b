"""NSCL: a spectral contrastive loss for novel class discovery."""

from neotaxa.strategies.nscl.method import NSCL

__all__ = ["NSCL"]
