"""Fit a scikit-learn-style estimator again, as its user did, for drop-column importance."""
