"""A reader for each model library. `registry.read` picks the one for a fitted object."""
