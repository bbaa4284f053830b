"""The engine, its state and its events. Private: import from `neotaxa`."""
