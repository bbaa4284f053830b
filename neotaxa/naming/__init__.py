"""Terms, typical items and vocabularies. Private: import from `neotaxa`."""
