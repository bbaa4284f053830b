"""What all components share, and how one is found. Private: import from `neotaxa`."""
