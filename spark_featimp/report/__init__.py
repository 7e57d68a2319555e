"""A run for other readers: the HTML report, the notebook view, and MLflow."""
