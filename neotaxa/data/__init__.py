"""Readers: files to items and labels. Private: import from `neotaxa`."""
