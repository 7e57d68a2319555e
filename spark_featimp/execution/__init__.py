"""From a call to its tables: `prepare` gives a `Plan`, and `execute` runs it."""
