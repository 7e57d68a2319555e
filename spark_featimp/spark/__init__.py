"""Everything that touches Spark: the session, reading, row identity, shipping, fan-out, writing."""

from importlib.util import find_spec

from spark_featimp.errors import SetupError

if find_spec("pyspark") is None:
    raise SetupError(
        "This needs Spark, and pyspark is not installed. Run: pip install 'pyspark>=3.5' "
        "(the `spark` extra)."
    )
