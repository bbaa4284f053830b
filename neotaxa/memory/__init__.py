"""What every component reads: the classes and the stage. Private: import from `neotaxa`."""
