import joblib
import pytest

from spark_featimp import cli
from spark_featimp.data import dataset
from tests.data.helpers import fit_cars, make_cars


@pytest.fixture(scope="session")
def cars():
    return make_cars()


@pytest.fixture(scope="session")
def car_model(cars):
    return fit_cars(cars)


@pytest.fixture(scope="session")
def car_files(tmp_path_factory, cars, car_model):
    folder = tmp_path_factory.mktemp("cars")
    cars.to_parquet(folder / "cars.parquet")
    joblib.dump(car_model, folder / "model.joblib")
    return folder


@pytest.fixture
def many_blocks(monkeypatch):
    """Data of more than 16 rows stays in Spark."""
    monkeypatch.setattr(dataset, "MOST_BLOCK_ROWS", 16)


@pytest.fixture(params=["one block", pytest.param("many blocks", marks=pytest.mark.slow)])
def any_size(request):
    if request.param == "many blocks":
        request.getfixturevalue("many_blocks")


@pytest.fixture
def featimp(spark, capfd):
    """The command line, in this process. Returns what it printed."""

    def run(*arguments):
        cli.main([str(argument) for argument in arguments])
        return capfd.readouterr().out

    return run
