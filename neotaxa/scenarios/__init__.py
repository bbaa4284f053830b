"""A labelled dataset cut into stages. Private: import from `neotaxa`."""
