"""`neotaxa serve`: the review page and the HTTP API. Both only call `Model`."""
