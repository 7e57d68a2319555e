"""`explain`'s advice: the ranking, and which features can be pruned together."""

from __future__ import annotations

from collections.abc import Mapping

import pyarrow as pa

from spark_featimp.api.study import Study
from spark_featimp.methods.facts import Facts
from spark_featimp.methods.options import Options
from spark_featimp.methods.ranking import TWIN_ROWS, ranking_table
from spark_featimp.tables import RunRecord


def advise(
    study: Study,
    facts: Facts,
    methods: Mapping[str, Options],
    importance: pa.Table,
    record: RunRecord,
) -> pa.Table:
    """Return the `ranking` table, and note in `record` what it rests on."""
    sample = facts.survey.sample
    sample = sample[study.predictor.features] if len(sample) else sample
    ranking = ranking_table(importance.to_pandas(), sample, study.common.prune_share)
    if 0 < min(len(sample), TWIN_ROWS) < facts.n_rows:
        note = f"twins are found on a seeded sample of {min(len(sample), TWIN_ROWS):,} rows"
        record.sampling["ranking"] = [note]
    return ranking
