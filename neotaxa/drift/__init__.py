"""Drift measures and alarms. Private: import from `neotaxa`."""
