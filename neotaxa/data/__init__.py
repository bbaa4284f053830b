"""Files to embeddings. Private: import from `neotaxa`."""
