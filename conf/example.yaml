# The job that `make demo` runs:  spark-featimp run --config conf/example.yaml
# Flags override these keys. docs/reference.md lists them all.
model: out/demo/model.joblib    # joblib, pickle, a native model file, a Spark ML folder or an MLflow URI
data: out/demo/flights.parquet  # or {path, format, options, where}, or {table: catalog.schema.name}
label_col: arr_delay            # permutation importance scores predictions against it
id_col: flight_id               # unique; per-row results join back on it
output: out/demo/runs           # each run gets a new folder in it
random_state: 123
report_rows: true               # these flights are public; by default a report holds no id and no row

methods:                        # default: those of these four that apply
  impurity: {}
  permutation:
    scoring: neg_root_mean_squared_error  # any scikit-learn scorer, or a list
    n_repeats: 5
  dependence:
    grid_resolution: 20
    ice_rows: 1000              # how many rows' curves to store, or "all"
  shap: {}
