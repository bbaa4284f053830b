"""`neotaxa serve`: the review page and the HTTP API. Both work through `Model`."""
