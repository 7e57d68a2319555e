"""Paths and URIs."""

import atexit
import io
from pathlib import Path
from unittest import mock

import joblib
import pandas as pd
import pytest
import yaml
from pyarrow import fs

import spark_featimp as sfi
from spark_featimp import cli, storage
from spark_featimp.options import DataSpec
from spark_featimp.spark.inputs import sent_files
from spark_featimp.storage import Location
from tests.cluster import scenarios


@pytest.mark.parametrize(
    ("given", "on_driver", "in_spark"),
    [
        ("/data/a b", "/data/a b", "file:/data/a b"),
        ("file:///data/a%20b", "/data/a b", "file:/data/a b"),
        ("/Volumes/c/s/v/x", "/Volumes/c/s/v/x", "/Volumes/c/s/v/x"),
        ("dbfs:/Volumes/c/s/v/x", "/Volumes/c/s/v/x", "/Volumes/c/s/v/x"),
        ("dbfs:/tmp/x", "/dbfs/tmp/x", "dbfs:/tmp/x"),
        ("s3a://key:word@b/x?region=r", "s3a://***@b/x?region=r", "s3a://b/x"),
        ("abfss://box@account/x", "abfss://box@account/x", "abfss://box@account/x"),
        ("hdfs:///x/y", "hdfs:///x/y", "hdfs:///x/y"),
    ],
)
def test_spellings(given, on_driver, in_spark):
    location = Location.of(given)
    assert (str(location), location.for_spark) == (on_driver, in_spark)
    assert (location / "child").parent == location
    assert (location / "child").name == "child"


def test_a_scheme_that_the_driver_cannot_open():
    with pytest.raises(sfi.SetupError, match=r"cannot open nothing://x/y.*Volume"):
        Location.of("nothing://x/y").exists()


@pytest.mark.parametrize(
    ("given", "options"),
    [
        ("hdfs:///runs", {}),
        ("hdfs:/runs", {}),
        ("hdfs:///runs?user=me&replication=2", {"user": "me", "replication": 2}),
    ],
)
def test_hdfs_without_a_host_is_the_default_file_system(monkeypatch, given, options):
    hadoop = mock.Mock()
    monkeypatch.setattr(fs, "HadoopFileSystem", hadoop)
    monkeypatch.setattr(storage, "_open_root", storage._open_root.__wrapped__)
    assert (Location.of(given) / "x")._path == "/runs/x"
    hadoop.assert_called_with("default", 0, **options)


@pytest.fixture(scope="module")
def s3():
    """Makes URIs in a bucket of our own server, which name its address, region and keys."""
    from moto.server import ThreadedMotoServer

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
        server.start()
        address = f"127.0.0.1:{server.get_host_and_port()[1]}"
        query = f"endpoint_override={address}&scheme=http&region=us-east-1"
        files, bucket = fs.FileSystem.from_uri(
            f"s3://tester:hunter2@bucket?{query}&allow_bucket_creation=true"
        )
        files.create_dir(bucket)
        yield lambda path: f"s3://tester:hunter2@bucket/{path}?{query}"
        server.stop()


@pytest.fixture(params=["file", "s3"])
def uri(request, tmp_path):
    if request.param == "s3":
        return lambda path: request.getfixturevalue("s3")(f"{tmp_path.name}/{path}")
    return lambda path: (tmp_path / path).as_uri()


def test_files_with_awkward_names(uri):
    folder = Location.of(uri("a folder/é 100%"))
    (folder / "inner" / "x.gz").write_bytes(b"not compressed")
    folder.check_writable()
    folder.copy_to(copy := folder.parent / "copy")
    folder.delete()
    assert folder.parent.children() == ["copy"]
    assert copy.children() == ["inner"]
    assert (copy / "inner" / "x.gz").read_bytes() == b"not compressed"


def test_files_that_databricks_did_not_commit_are_not_read(tmp_path):
    pd.DataFrame({"id": [1, 2]}).to_parquet(tmp_path / "part-0-retried.parquet")
    (tmp_path / "part-0-lost.parquet").write_bytes(b"PAR1")
    (tmp_path / "_committed_7").write_text('{"added":["part-0-retried.parquet"],"removed":[]}')
    assert Location.of(tmp_path).read_table().to_pydict() == {"id": [1, 2]}


def test_job_file_model_tables_and_report_are_all_uris(spark, uri, tmp_path, capsys):
    joblib.dump(scenarios.Formula(), model := io.BytesIO())
    Location.of(uri("model.joblib")).write_bytes(model.getvalue())
    # The pyspark package has no cloud-storage jars, so Spark's own input is a file.
    scenarios.rows(100).to_parquet(data := tmp_path / "some data.parquet")
    job = {"model": uri("model.joblib"), "data": data.as_uri(), "output": uri("my runs")}
    job |= {"label_col": "y", "id_col": "id", "methods": ["permutation", "shap"]}
    Location.of(uri("job.yaml")).write_bytes(yaml.safe_dump(job).encode())

    cli.main(["run", "--config", uri("job.yaml")])
    cli.main(["report", uri("my runs"), "--to", uri("copy.html")])

    stored = sfi.load_results(uri("my runs"))
    expected = sfi.permutation_importance(scenarios.Formula(), scenarios.rows(100), "y")
    pd.testing.assert_frame_equal(stored.permutation.table, expected.table)
    (name,) = Location.of(uri("my runs")).children()
    run = Location.of(uri("my runs")) / name
    assert {"report.html", "run", "shap_values"} <= set(run.children())
    assert "_staging" not in run.children()
    report = Location.of(uri("copy.html")).read_bytes().decode()
    assert "</html>" in report
    assert "hunter2" not in report + str(stored.info) + "".join(capsys.readouterr())


@pytest.mark.parametrize(
    ("settings", "is_copied"),
    [
        ({"spark.files": "file:///home/me/job.yaml,file:///home/me/my%20rows.csv"}, True),
        ({"spark.yarn.dist.files": "hdfs:///in/2024.csv#my rows.csv"}, True),
        ({"spark.files": "file:///home/me/job.yaml"}, False),
    ],
)
def test_data_sent_with_files_is_copied_to_shared_storage(
    tmp_path, monkeypatch, settings, is_copied
):
    cluster = mock.Mock(conf=settings, **{"sparkContext.master": "yarn"})
    monkeypatch.setattr(sent_files, "get_session", lambda: cluster)
    monkeypatch.setattr(atexit, "register", at_exit := mock.Mock())
    monkeypatch.chdir(tmp_path)
    Path("my rows.csv").write_text("a\n1")
    data, output = DataSpec(path="my rows.csv", where="a > 0"), Location.of("out")

    shared = sent_files.shared_with_executors(data, output)
    assert (shared.path.startswith(output.uri), shared.where) == (is_copied, data.where)
    assert Path(shared.path).read_text() == Path(data.path).read_text()
    for call in at_exit.call_args_list:
        call.args[0]()
    assert output.children() == []
