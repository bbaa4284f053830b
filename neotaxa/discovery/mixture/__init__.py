"""A pruned von Mises-Fisher mixture around the fixed old classes."""
