"""What changes a model, or runs its engine: each a function of an `Edit`."""
