"""Files, tables and Spark frames become typed rows here."""
