"""From a fitted model to a pruned feature list:  python examples/walkthrough.py out/walkthrough"""

import sys
from pathlib import Path

import flights
import pandas as pd
from sklearn.ensemble import HistGradientBoostingRegressor

import spark_featimp as sfi


def fit(train: pd.DataFrame, features: list[str]) -> HistGradientBoostingRegressor:
    model = HistGradientBoostingRegressor(max_iter=60, random_state=0)
    return model.fit(train[features], train[flights.LABEL])


def main(output: str) -> list[str]:
    # 1. Fit a model. Keep some rows to explain it on, and others to judge the pruning on.
    data = flights.load()
    train, explained, test = data[:30_000], data[30_000:35_000], data[35_000:55_000]
    features = flights.NUMERIC
    model = fit(train, features)

    # 2. Explain it. A Spark DataFrame of any size works in place of the pandas one.
    result = sfi.explain(model, explained, flights.LABEL, id_col="flight_id", output=output)
    if result.warning:  # such as a model that is no better than a constant, or a likely leak
        print(result.warning)
    print(result.ranking.head(8).to_string(index=False))

    # 3. Look at it. Plots return matplotlib axes. The report holds no id and no row of the data.
    best = result.ranking["feature"][0]
    pictures = {
        "importance": result.permutation.plot.bar(),
        "dependence": result.dependence.plot.curves(best),
        "one_flight": result.shap.plot.waterfall(30_000),
    }
    for name, ax in pictures.items():
        ax.figure.savefig(Path(output) / f"{name}.png")
    print(f"Report: {result.report()}")

    # 4. Prune. The listed features are safe to drop together, as a refit on the rest shows.
    kept = [name for name in features if name not in result.prune]
    before = model.score(test[features], test[flights.LABEL])
    after = fit(train, kept).score(test[kept], test[flights.LABEL])
    print(f"R² is {before:.3f} with all {len(features)} features, and {after:.3f} with {kept}")
    return kept


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "out/walkthrough")
