"""Results as people read them. Private: import from `neotaxa`."""
