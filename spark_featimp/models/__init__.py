"""Any fitted model becomes one `Predictor`. A new model family is a new file in `readers/`."""
