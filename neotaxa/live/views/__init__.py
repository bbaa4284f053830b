"""What is shown of a model. All but the suggestions read a `Snapshot`, without torch."""
