"""The rows of a run: their roles, ids and types, whether in memory or in Spark."""
