"""Everything that touches Spark: the session, reading, row identity, shipping, fan-out, writing."""

import warnings
from importlib.util import find_spec

from spark_featimp.errors import SetupError

if find_spec("pyspark") is None:
    raise SetupError(
        "This needs Spark, and pyspark is not installed. Run: pip install 'pyspark>=3.5' "
        "(the `spark` extra)."
    )

# pyspark warns at every call that takes pandas 3, which this package is tested with. "once" would
# not do: Python forgets what it has shown whenever any library changes its filters for a while.
warnings.filterwarnings("ignore", message="PySpark does not yet fully support pandas")
