"""A user's model folder, which takes new data week after week."""
