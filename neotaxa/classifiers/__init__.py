"""Which known class a row is. Private: import from `neotaxa`."""
