"""The public functions, and the steps that join models, methods and Spark behind them."""
