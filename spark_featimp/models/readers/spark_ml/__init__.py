"""Read Spark ML models and pipelines, through public calls that Spark Connect has too.

Workers import this package for its NumPy steps, so `pyspark.ml` is imported only where it is used.
"""

from spark_featimp.models.readers.spark_ml.model import SparkModel

__all__ = ["SparkModel"]
