"""From options to planned methods: check them against the model, survey the data, then plan."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from spark_featimp import limits, tables
from spark_featimp.api.study import Problems, Study
from spark_featimp.errors import LimitError, ModelError, OptionError
from spark_featimp.methods import options as o
from spark_featimp.methods.ale import LocalEffects
from spark_featimp.methods.context import PlanContext, check_features, feature_groups
from spark_featimp.methods.dependence import plan_dependence, split_features
from spark_featimp.methods.interaction_strength import InteractionStrength
from spark_featimp.methods.job import Block, Method, Results
from spark_featimp.methods.labels import unseen_labels
from spark_featimp.methods.metrics.defaults import LabelsFound, default_scoring
from spark_featimp.methods.metrics.scorers import build_metric, calls_the_model, named_scorers
from spark_featimp.methods.permutation import Permutation
from spark_featimp.methods.profile import MOST_LEVELS, SAMPLE_ROWS, Checksums, SurveyJob
from spark_featimp.methods.shap import BACKGROUND_ROWS, Shap, lacks_background
from spark_featimp.methods.shap_interactions import ShapInteractions
from spark_featimp.models.explainer import check_explainable, needs_background
from spark_featimp.spark.fanout import run_on_driver

logger = logging.getLogger(__name__)

_ON_GRIDS = o.DependenceOptions | o.AleOptions | o.InteractionStrengthOptions
_SCORED = o.PermutationOptions | o.DropColumnOptions
_SHAPLEY = o.ShapOptions | o.ShapInteractionOptions


def default_methods(study: Study) -> dict[str, o.Options]:
    """Every main method that applies and needs no refit."""
    methods: dict[str, o.Options] = {}
    try:
        study.model.impurity()
        methods["impurity"] = o.ImpurityOptions()
    except ModelError:
        pass
    if study.common.labels:
        methods["permutation"] = o.PermutationOptions()
    else:
        logger.info("Without label_col there is no permutation importance.")
    methods["dependence"] = o.DependenceOptions()
    if study.predictor.path == "transform":
        return methods
    if lacks_background(study.predictor, study.dataset.n_rows):
        logger.warning(
            "SHAP is left out: this model needs a background, and the data has under %d rows to "
            "draw one from. Name the method, with a background.",
            BACKGROUND_ROWS,
        )
    else:
        methods["shap"] = o.ShapOptions()
    return methods


def check_alone(name: str, options: o.Options, common: o.CommonOptions) -> None:
    """The checks that need neither model nor data."""
    if isinstance(options, _SCORED):
        limits.REPEATS.check(options.n_repeats)
        if not common.labels:
            raise OptionError(
                f"Method {name} scores predictions against a label. Name it in label_col "
                "(--label-col on the command line)."
            )
        if options.scoring is not None:
            named_scorers(options.scoring)
    if isinstance(options, o.PermutationOptions) and options.max_samples and common.query_col:
        raise OptionError(
            "max_samples draws single rows, which would cut the queries of query_col apart. Leave "
            "it out, and filter the data to some of the queries."
        )
    if isinstance(options, o.DropColumnOptions) and options.train_data is None:
        raise OptionError("Method drop_column refits the model. Give it train_data.")
    if isinstance(options, _ON_GRIDS):
        custom = getattr(options, "custom_values", None) or {}
        limits.GRID_POINTS.check(max([options.grid_resolution, *map(len, custom.values())]))
    if isinstance(options, o.DependenceOptions) and options.ice_rows != "all":
        limits.ICE_ROWS.check(options.ice_rows)
    stored = [tables.ICE] * isinstance(options, o.DependenceOptions)
    stored += [tables.SAMPLED_SHAP_VALUES, tables.SHAP_INTERACTION_VALUES] * isinstance(
        options, _SHAPLEY
    )
    if any((common.id_col or "").lower() in table.column_names() for table in stored):
        raise OptionError(
            f"id_col is {common.id_col!r}, which is also a column of method {name}'s per-row "
            "table. Rename the id column."
        )


def check_with_model(options: o.Options, study: Study) -> None:
    predictor = study.predictor
    if isinstance(options, o.ImpurityOptions):
        study.model.impurity()
    if isinstance(options, _SCORED):
        feature_groups(options.features, predictor)
        for name, scorer in _scorers(options, study).items():
            build_metric(name, scorer, predictor, predictor.classes or [], study.common)
        if predictor.classes is not None and len(study.common.labels) > 1:
            raise OptionError("A classifier has one label. Name one column in label_col.")
    if isinstance(options, _ON_GRIDS):
        singles, pairs = split_features(options.features, predictor.features)
        limits.PAIRS.check(len(pairs))
        check_features(grid_features(options, study), predictor)
        check_features(getattr(options, "custom_values", None) or [], predictor, "custom_values")
        if not (singles or pairs) or any(x == y for x, y in pairs):
            raise OptionError(
                "features is empty, or pairs a column with itself. Name columns, or leave it out."
            )
    if isinstance(options, _SHAPLEY):
        check_explainable(predictor, getattr(options, "model_output", "raw"))
        if len({name.lower() for name in predictor.features}) < len(predictor.features):
            raise OptionError(
                "Two features differ only in letter case, which Spark cannot tell apart in the "
                "SHAP table. Rename one and fit again."
            )
    if isinstance(options, o.ShapInteractionOptions):
        limits.INTERACTION_FEATURES.check(len(predictor.features))


def _scorers(options: _SCORED, study: Study) -> dict[str, Any]:
    """Return the method's scorers, as far as they are known before the labels have been seen."""
    if options.scoring is not None:
        return named_scorers(options.scoring)
    n_rows = study.dataset.n_rows
    if isinstance(options, o.PermutationOptions):
        n_rows = o.sample_size(options.max_samples, n_rows)
    is_one_block = n_rows <= study.dataset.block_rows
    return named_scorers(
        default_scoring(study.predictor, study.common, LabelsFound(), is_one_block=is_one_block)
    )


def grid_features(options: _ON_GRIDS, study: Study) -> list[str]:
    singles, pairs = split_features(options.features, study.predictor.features)
    return [*singles, *(name for pair in pairs for name in pair)]


def survey(
    study: Study, methods: Mapping[str, o.Options], with_ranking: bool
) -> tuple[PlanContext, dict[str, int]]:
    """Look at all rows, but only for what these methods need. Also returns the checksums."""
    dataset, predictor, common = study.dataset, study.predictor, study.common
    if common.query_col and not any(isinstance(one, _SCORED) for one in methods.values()):
        raise OptionError(
            "query_col is for scoring a ranker, and no method of this run scores the model. Name "
            "label_col too, or leave query_col out."
        )
    results, checksums = _run_survey(study, _survey_job(study, methods, with_ranking))
    found = SurveyJob.survey(results)
    if found.segments is not None:
        n_segments = len(found.segments.counts or []) or 2 * MOST_LEVELS
        if n_segments > limits.SEGMENTS.most:
            raise LimitError(
                f"by={common.by!r} has more than the limit of {limits.SEGMENTS.most:,} segments. "
                f"{limits.SEGMENTS.remedy}"
            )
    if predictor.kind == "classifier" and common.labels and common.labels[0] in found.others:
        label = common.labels[0]
        found.unseen[label] = unseen_labels(label, found.others[label], predictor)[1]
    found.unseen = {name: count for name, count in found.unseen.items() if count}
    for name, count in found.unseen.items():
        logger.warning(
            "Column %r has a value that the model never saw in %s rows.", name, f"{count:,}"
        )
    return PlanContext(predictor, common, found, dataset.n_rows, dataset.block_rows), checksums


def _run_survey(study: Study, job: SurveyJob) -> Sequence[Results]:
    """The job's results and the checksums, from as few columns as will do."""
    dataset, predictor, run = study.dataset, study.predictor, study.engine.run
    if dataset.held is not None:
        block = Block(*dataset.layout.restore(dataset.held), predictor, dataset.seed)
        return run_on_driver(job, block), run_on_driver(Checksums(True), block)
    if job.sample_rows or job.n_keys:  # only a digest of all rows shows that a sample is of them
        return run(dataset, [job, Checksums(True)], "survey", asks_model=False)
    with_levels = [c.name for c in predictor.columns if c.spec.levels is not None]
    if needed := [*job.others, *o.as_list(job.by), *with_levels]:
        narrow = dataset.without_ids().only(needed)
        return run(narrow, [job, Checksums(False)], "survey", asks_model=False)
    return {}, {}


def _survey_job(study: Study, methods: Mapping[str, o.Options], with_ranking: bool) -> SurveyJob:
    dataset, predictor = study.dataset, study.predictor
    job = SurveyJob(n_rows=dataset.n_rows, by=study.common.by)
    full_sample, others = min(SAMPLE_ROWS, dataset.block_rows), []
    for options in methods.values():
        if isinstance(options, _ON_GRIDS):
            job.sample_rows = full_sample
            for name in grid_features(options, study):
                job.features[name] = max(
                    job.features.get(name, MOST_LEVELS), options.grid_resolution
                )
        if isinstance(options, o.DependenceOptions) and options.ice_rows != "all":
            job.n_keys = options.ice_rows if options.ice_rows < dataset.n_rows else 0
            # So that storing their curves needs no other pass.
            job.keeps_lowest_rows = dataset.held is None and job.n_keys <= dataset.block_rows
        if isinstance(options, _SCORED):
            within = o.as_list(getattr(options, "within", None))
            others += [
                *study.common.labels,
                *o.as_list(getattr(options, "weight_col", None)),
                *o.as_list(study.common.query_col),
                *within,
            ]
            # A scorer that calls the model is tried on the sample, to see what it returns.
            if (
                within
                or with_ranking
                or any(map(calls_the_model, _scorers(options, study).values()))
            ):
                job.sample_rows = full_sample
        if (
            isinstance(options, _SHAPLEY)
            and options.background is None
            and needs_background(predictor)
        ):
            job.sample_rows = max(job.sample_rows, BACKGROUND_ROWS)
    job.others = list(dict.fromkeys(others))
    n_kept = job.sample_rows + job.n_keys * job.keeps_lowest_rows
    n_cells = n_kept * len(dataset.layout.fields) + job.n_keys
    n_blocks = max(1, dataset.n_rows // dataset.block_rows)
    job.state_bytes = 10 * n_cells // n_blocks + 12 * sum(job.features.values())
    return job


def plan_methods(study: Study, methods: Mapping[str, Any], context: PlanContext) -> list[Method]:
    """The methods that are one pass over the rows. Impurity and drop-column are not."""
    planned: list[Method] = []
    problems = Problems()
    for options in methods.values():
        with problems.noted():
            if isinstance(options, o.DependenceOptions):
                planned += plan_dependence(options, context)
            elif (kind := _PLANNERS.get(type(options))) is not None:
                planned.append(kind(options, context))
    problems.raise_any()
    return planned


_PLANNERS: dict[type, Any] = {
    o.PermutationOptions: Permutation,
    o.AleOptions: LocalEffects,
    o.InteractionStrengthOptions: InteractionStrength,
    o.ShapOptions: Shap,
    o.ShapInteractionOptions: ShapInteractions,
}
