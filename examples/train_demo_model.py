"""Train a model of arrival delay, and save it beside the flights that it did not train on."""

import sys
from pathlib import Path

import flights
import joblib
from xgboost import XGBRegressor

TRAINING_ROWS = 100_000

folder = Path(sys.argv[1])
folder.mkdir(parents=True, exist_ok=True)
data = flights.load().astype(dict.fromkeys(flights.CATEGORICAL, "category"))
train, test = data[:TRAINING_ROWS], data[TRAINING_ROWS:]
model = XGBRegressor(n_estimators=300, max_depth=6, learning_rate=0.1, enable_categorical=True)
model.fit(train[flights.NUMERIC + flights.CATEGORICAL], train[flights.LABEL])
joblib.dump(model, folder / "model.joblib")
test.to_parquet(folder / "flights.parquet", index=False)
print(f"Trained on {len(train):,} flights; {len(test):,} others are left to explain.")
