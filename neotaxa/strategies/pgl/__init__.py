"""PGL: progressive graph learning for open-set domain adaptation."""

from neotaxa.strategies.pgl.method import PGL

__all__ = ["PGL"]
