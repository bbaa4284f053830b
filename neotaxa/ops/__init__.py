"""Pure tensor functions. Private: import from `neotaxa`."""
