"""Draws pictures of result tables.

`data` turns tables into the numbers that a picture shows. The modules beside it draw those with
matplotlib, and the report draws the same numbers with plotly.
"""
