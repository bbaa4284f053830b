"""The default discoverer: many candidate groups, and one test that each must pass."""
