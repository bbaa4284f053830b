"""The engine, its memory and its events. Private: import from `neotaxa`."""
