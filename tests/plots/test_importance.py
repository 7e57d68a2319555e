import numpy as np
import pandas as pd
import pytest
import shap
from sklearn.base import clone
from sklearn.inspection import permutation_importance

import spark_featimp as sfi
from tests.plots.data import CLASSES
from tests.plots.drawn import bar_widths, bars_by_name, legend_names, row_names


def by_name(run, values):
    return pytest.approx(dict(zip(run.X, values, strict=True)), abs=1e-6)


def shuffled(houses, scoring):
    return permutation_importance(
        houses.model, houses.X, houses.frame.price, scoring=scoring, random_state=0
    )


def test_permutation_bars_are_scikit_learns(houses):
    expected = shuffled(houses, "r2")
    ax = houses.result.permutation.plot.bar(metric="r2")
    assert bars_by_name(ax) == by_name(houses, expected.importances_mean)
    order = np.argsort(-expected.importances_mean)
    assert row_names(ax) == list(houses.X.columns[order])
    assert ax.yaxis_inverted()
    assert ax.get_xlabel() == "drop in R² when shuffled (95% interval)"


def test_every_repeat_is_a_dot(houses):
    expected = shuffled(houses, "neg_root_mean_squared_error")
    ax = houses.result.permutation.plot.repeats()
    dots = np.asarray(ax.collections[0].get_offsets())[:, 0].reshape(4, 5)
    assert dots == pytest.approx(expected.importances[np.argsort(-expected.importances_mean)])
    assert ax.get_xlabel() == "rise in root mean squared error when shuffled"


def test_impurity_bars_need_no_run_on_data(houses):
    ax = sfi.impurity_importance(houses.model).plot.bar()
    assert bars_by_name(ax) == by_name(houses, houses.model.feature_importances_)


def test_drop_column_bars_are_the_loss_of_a_refit(houses):
    def score(columns):
        model = clone(houses.model).fit(houses.train[columns], houses.train.price)
        return model.score(houses.X[columns], houses.frame.price)

    loss = score(list(houses.X)) - score(["size", "rooms", "noise"])
    assert bars_by_name(houses.result.drop_column.plot.bar())["age"] == pytest.approx(loss)


def test_methods_stand_side_by_side_as_shares(houses):
    ax = houses.result.plot.methods()
    assert legend_names(ax) == ["drop-column", "permutation", "SHAP", "impurity"]
    assert row_names(ax) == list(houses.result.ranking["feature"])
    assert bar_widths(ax).sum(axis=1) == pytest.approx(1)
    assert bars_by_name(ax, 3) == by_name(houses, houses.model.feature_importances_)


def test_shap_bars_overall_and_by_segment_are_shaps(houses):
    sizes = pd.DataFrame(np.abs(shap.TreeExplainer(houses.model).shap_values(houses.X)))
    plot, by_town = houses.result.shap.plot, sizes.groupby(houses.frame.town).mean()
    assert bars_by_name(plot.bar()) == by_name(houses, sizes.mean())
    assert bars_by_name(plot.bar(segment="Ayr")) == by_name(houses, by_town.loc["Ayr"])
    ax = plot.segments()
    assert legend_names(ax) == ["Ayr", "Bath"]
    assert bars_by_name(ax, 1) == by_name(houses, by_town.loc["Bath"])


def test_shap_bar_covers_all_rows_and_not_only_the_sample(churn):
    effects = (churn.X - churn.X[:50].mean()) * churn.model.coef_[0]
    assert bars_by_name(churn.result.shap.plot.bar()) == by_name(churn, effects.abs().mean())


def test_classes_stack_unless_one_is_chosen(hostile):
    ax = hostile.result.shap.plot.bar()
    assert legend_names(ax) == list(hostile.model.classes_)
    assert [bar.get_x() for bar in ax.containers[1]] == pytest.approx(bar_widths(ax)[0])
    alone = bars_by_name(hostile.result.shap.plot.bar(output=CLASSES[1]))
    assert alone == pytest.approx(bars_by_name(ax, legend_names(ax).index(CLASSES[1])))


@pytest.mark.parametrize("measure", ["h", "strength"])
def test_the_true_interaction_ranks_first(houses, measure):
    result = houses.result.interaction_strength
    ax = result.plot.bar(measure=measure, max_display=3)
    assert set(row_names(ax)[0].split(" & ")) == {"size", "rooms"}
    overall = result.table[result.table["segment"].isna()]
    assert bar_widths(ax)[0] == pytest.approx(overall[measure].nlargest(3).to_numpy())
    segment, rows = next(iter(result.table.groupby("segment")))
    alone = result.plot.bar(measure=measure, segment=segment, max_display=3)
    assert bar_widths(alone)[0] == pytest.approx(rows[measure].nlargest(3).to_numpy())
    assert "top 3 of 6" in ax.get_title("left")


def test_shap_interaction_bars_leave_out_main_effects(hostile):
    table = hostile.result.shap_interactions.table
    table = table[table.segment.isna()]
    pairs = table[(table.output == CLASSES[2]) & (table.feature_x != table.feature_y)]
    ax = hostile.result.shap_interactions.plot.bar(output=CLASSES[2])
    assert bar_widths(ax)[0] == pytest.approx(sorted(pairs.mean_abs, reverse=True))
