"""Scenario, engine and evaluator joined in a run. Private: import from `neotaxa`."""
