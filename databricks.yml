# Two jobs that run the same wheel task, on a job cluster and on serverless compute.
# docs/databricks.md shows how to deploy and run them.
bundle:
  name: spark-featimp
  databricks_cli_version: ">= 0.256.0"  # from which dist/*.whl means only the newest wheel

artifacts:
  wheel:
    type: whl
    path: .
    build: python3 -m pip wheel --no-deps --wheel-dir dist .
    dynamic_version: true  # or serverless keeps running the wheel that it cached for this version

variables:
  model:
    description: A Unity Catalog model URI, or a model file on a Volume.
    default: models:/main.default.my_model@champion
  table:
    description: The catalog table that holds the rows to explain.
    default: main.default.test_rows
  label_col:
    description: The target column.
    default: label
  output:
    description: A folder on a Volume. Each run gets a new folder in it.
    default: /Volumes/main/default/featimp/runs
  model_library:
    description: What the model needs on serverless, at the version that it was trained with.
    default: xgboost==3.0.0
  node_type:
    description: The job cluster's machines. This one is of AWS; Azure has Standard_D8ds_v5.
    default: m5d.2xlarge

resources:
  jobs:
    explain_on_cluster:
      name: spark-featimp on a job cluster
      job_clusters:
        - job_cluster_key: workers
          new_cluster:
            spark_version: 17.3.x-cpu-ml-scala2.13
            node_type_id: ${var.node_type}
            num_workers: 4
            data_security_mode: SINGLE_USER  # an ML runtime reaches Unity Catalog in this mode
      tasks:
        - task_key: explain
          job_cluster_key: workers
          libraries:
            - whl: ./dist/*.whl
          python_wheel_task: &explain
            package_name: spark_featimp
            entry_point: spark-featimp
            named_parameters:  # each arrives as --key=value; `config` would name a job file
              model: ${var.model}
              table: ${var.table}
              label-col: ${var.label_col}
              output: ${var.output}

    explain_serverless:
      name: spark-featimp on serverless
      environments:
        - environment_key: featimp
          spec:
            environment_version: "4"
            dependencies:  # never pyspark, which would break the serverless session
              - ./dist/*.whl
              - ${var.model_library}
      tasks:
        - task_key: explain
          environment_key: featimp
          python_wheel_task: *explain

targets:
  dev:
    mode: development
    default: true
