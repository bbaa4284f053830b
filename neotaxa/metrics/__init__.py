"""Scores that need the hidden labels. Private: import from `neotaxa`."""
