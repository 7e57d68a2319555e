"""The shape of what Spark is asked to do."""

import re

import pytest

import spark_featimp as sfi
from spark_featimp.spark import merging
from spark_featimp.spark.engine import SparkEngine
from spark_featimp.spark.partitioning import Units
from tests.cluster import scenarios


@pytest.fixture
def plan_of(spark, monkeypatch):
    """The physical plan of a method's main pass, which is not run."""

    class Planned(BaseException):
        pass

    def stop_at_main_pass(frame):
        raise Planned(frame._jdf.queryExecution().executedPlan().toString())

    def run(engine, dataset, work, title, *model, real=SparkEngine.run):
        with monkeypatch.context() as patch:
            patch.setattr(merging, "collect_arrow", stop_at_main_pass)
            return real(engine, dataset, work, title, *model)

    def plan(method, **options):
        rows = spark.createDataFrame(scenarios.rows(9_000))
        with scenarios.small_blocks(), pytest.raises(Planned) as stopped:
            method(scenarios.Formula(), rows, id_col="id", **options)
        return re.sub(r"\d+", "0", str(stopped.value))

    monkeypatch.setattr(SparkEngine, "run", run)
    return plan


def test_plan_does_not_grow_with_repeats(plan_of):
    few, many = (plan_of(sfi.permutation_importance, label_col="y", n_repeats=n) for n in (2, 200))
    assert few == many
    assert few.count("Exchange hashpartitioning") == 1
    assert not re.search("SinglePartition|Window|rangepartitioning", few)


def test_plan_does_not_grow_with_grid_points(plan_of):
    few, many = (plan_of(sfi.partial_dependence, grid_resolution=n) for n in (20, 200))
    # More work may earn the rows one shuffle over the cores, and that is all.
    assert len(many.splitlines()) <= len(few.splitlines()) + 2
    assert len(many) < len(few) + 200
    assert not re.search("SinglePartition|Window|rangepartitioning", many)


@pytest.mark.parametrize("cores", [1, 2, 3, 8, 50])
def test_units_cover_each_part_of_each_block_and_copy_little(cores):
    for n_blocks in range(2, 3 * cores + 2):
        units = Units.filling(cores, (n_blocks - 1, 1), seconds=1e9, most_parts=1_000)
        described = [units.describe(unit) for unit in range(len(units))]
        assert [one["number"] for one in described] == list(units.block_numbers)
        for number in range(n_blocks):
            own = [one for one in described if one["number"] == number]
            assert [one["part"] for one in own] == list(range(own[0]["n_parts"]))
            assert {one["scope"] for one in own} == {int(number == n_blocks - 1)}
        assert cores <= len(units)
        assert n_blocks < cores or len(units) <= 2 * n_blocks
