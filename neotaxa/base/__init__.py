"""Errors, settings and saved folders, without torch. Private: import from `neotaxa`."""
