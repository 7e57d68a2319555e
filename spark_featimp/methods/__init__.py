"""The maths of each method on one block of rows, and how partial results merge. No pyspark."""
