"""General tensor maths. Private: import from `neotaxa`."""
