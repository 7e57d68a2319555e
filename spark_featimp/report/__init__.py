"""Presents a run to other readers: as an HTML report, in a notebook, and in MLflow."""
