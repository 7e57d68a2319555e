"""Read the models of each library. `registry.read` picks the reader for a fitted object."""
