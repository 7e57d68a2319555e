"""Files, tables and frames become typed rows here, behind `opening.open_source`."""
