"""Turns files, tables and frames into typed rows, behind `opening.open_source`."""
