"""One method per module. Private: import from `neotaxa`."""
