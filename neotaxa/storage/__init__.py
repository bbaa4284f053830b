"""Snapshots, atomic writes, formats and migrations. Private: import from `neotaxa`."""
