"""Which rows are new, and how they group. Private: import from `neotaxa`."""
