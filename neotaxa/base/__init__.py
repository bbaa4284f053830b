"""Errors, settings, limits and argument checks. Private: import from `neotaxa`."""
