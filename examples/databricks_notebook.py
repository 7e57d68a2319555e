# Databricks notebook source
# MAGIC %md
# MAGIC # Explain a registered model on a catalog table
# MAGIC Build the wheel with `pip wheel --no-deps .` and upload it to a Volume. On serverless
# MAGIC compute, install the model's own library here too.

# COMMAND ----------

# MAGIC %pip install /Volumes/main/default/featimp/spark_featimp-0.1.0-py3-none-any.whl

# COMMAND ----------

# The notebook defines spark, dbutils and display.
# ruff: noqa: E402, F821
dbutils.library.restartPython()

# COMMAND ----------

import spark_featimp as sfi

dbutils.widgets.text("model", "models:/main.default.my_model@champion")
dbutils.widgets.text("table", "main.default.test_rows")
dbutils.widgets.text("label_col", "label")
dbutils.widgets.text("id_col", "id")
dbutils.widgets.text("output", "/Volumes/main/default/featimp/runs")

model = sfi.load_model(dbutils.widgets.get("model"))
rows = spark.table(dbutils.widgets.get("table"))
id_col = dbutils.widgets.get("id_col")

# COMMAND ----------

# MAGIC %md
# MAGIC Impurity and permutation importance, partial dependence and SHAP, over every row. The
# MAGIC tables go to a new folder under `output`.

# COMMAND ----------

result = sfi.explain(
    model,
    rows,
    dbutils.widgets.get("label_col"),
    id_col=id_col,
    output=dbutils.widgets.get("output"),
)
display(result.ranking)

# COMMAND ----------

result.shap.plot.beeswarm()

# COMMAND ----------

# MAGIC %md
# MAGIC Each row's SHAP values are a Spark table, which joins back on the id.

# COMMAND ----------

display(rows.join(result.shap.values.select(id_col, "shap"), id_col))

# COMMAND ----------

print(result.report())
