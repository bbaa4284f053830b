"""Images and texts to embeddings, and their cache. Private: import from `neotaxa`."""
