"""Each kind of model is explained by the quantity that its users mean, and never by a label."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import cluster, mixture
from sklearn import ensemble as en
from sklearn import linear_model as lm
from sklearn.base import BaseEstimator
from sklearn.covariance import EllipticEnvelope
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import ClassifierChain, MultiOutputClassifier
from sklearn.neighbors import KNeighborsClassifier, LocalOutlierFactor
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, OneClassSVM

import spark_featimp as sfi
from tests.models.asking import answer, opened, shap_totals

pytestmark = pytest.mark.filterwarnings("ignore")

X = pd.DataFrame(np.random.default_rng(0).normal(size=(80, 3)), columns=["a", "b", "c"])
FLAGS = (X > 0).to_numpy(int)
GRADES = np.digitize(X["a"], [-0.5, 0.5])


def forest():
    return en.RandomForestClassifier(4, max_depth=2, random_state=0)


def scaled(model):
    return make_pipeline(StandardScaler(), model)


def label_scores(model):
    if not hasattr(model, "predict_proba"):
        return model.decision_function(X)
    found = model.predict_proba(X)
    return np.column_stack([one[:, 1] for one in found]) if isinstance(found, list) else found


@pytest.mark.parametrize("n_labels", [2, 3])
@pytest.mark.parametrize(
    ("model", "path", "scale"),
    [
        (OneVsRestClassifier(lm.LogisticRegression()), "predict", "probability"),
        (OneVsRestClassifier(SVC()), "predict", "decision"),
        (MLPClassifier([4], solver="lbfgs", max_iter=20), "predict", "probability"),
        (KNeighborsClassifier(), "predict", "probability"),
        (MultiOutputClassifier(lm.LogisticRegression()), "predict", "probability"),
        (ClassifierChain(lm.LogisticRegression(), order="random"), "predict", "probability"),
        (lm.RidgeClassifier(), "linear", "decision"),
        (forest(), "trees", "probability"),
        (scaled(forest()), "trees", "probability"),
        (GridSearchCV(forest(), {"max_depth": [2]}, cv=2), "trees", "probability"),
    ],
)
def test_several_labels_get_an_output_each(model, path, scale, n_labels):
    model.fit(X, FLAGS[:, :n_labels])
    names = ["p", "q", "r"][:n_labels]
    predictor = opened(model, X, targets=names)
    assert (predictor.kind, predictor.classes, predictor.outputs) == ("multilabel", None, names)
    assert (predictor.path, predictor.prediction_scale, predictor.scale) == (path, scale, scale)
    assert_allclose(answer(predictor, X), label_scores(model), atol=1e-12)
    assert_array_equal(answer(predictor, X, "label"), model.predict(X))
    assert_allclose(shap_totals(predictor, X[:3]), label_scores(model)[:3], atol=1e-12)


def test_a_stack_of_several_labels_gives_the_chance_that_each_applies():
    model = en.StackingClassifier([("trees", forest())], KNeighborsClassifier(), cv=2).fit(X, FLAGS)
    assert_array_equal(answer(opened(model, X), X) > 0.5, model.predict(X))


@pytest.mark.parametrize("model", [forest(), KNeighborsClassifier()])
def test_a_label_that_never_occurred_has_probability_zero(model):
    model.fit(X, FLAGS * [1, 0, 1])
    predictor = opened(model, X)
    assert_array_equal(answer(predictor, X)[:, 1], 0)
    assert_array_equal(answer(predictor, X, "label"), model.predict(X))


def test_probabilities_that_do_not_add_up_are_of_several_labels():
    class Tagger:
        def predict_proba(self, rows):
            return 1 / (1 + np.exp(-rows[["a", "b"]].to_numpy()))

    predictor = opened(Tagger(), X)
    assert predictor.kind == "multilabel"
    assert_array_equal(answer(predictor, X), Tagger().predict_proba(X))
    with pytest.raises(sfi.ModelError, match="do not add up"):
        opened(Tagger(), X, classes=["a", "b"])


def test_several_labels_of_many_classes_are_refused():
    with pytest.raises(sfi.ModelError, match="one at a time"):
        opened(forest().fit(X, np.column_stack([GRADES, FLAGS[:, 0]])), X)


@pytest.mark.parametrize(
    "model",
    [
        cluster.KMeans(3, n_init=1),
        cluster.MiniBatchKMeans(3, n_init=1),
        cluster.BisectingKMeans(3),
        cluster.Birch(n_clusters=3),
        cluster.AffinityPropagation(random_state=0),
        scaled(cluster.KMeans(3, n_init=1)),
    ],
)
def test_a_clusterer_gets_an_output_per_cluster(model):
    assigned = model.fit(X).predict(X)
    for given in (model, model.predict):
        predictor = opened(given, X)
        assert (predictor.kind, predictor.gives_only_labels) == ("clusterer", True)
        assert predictor.classes == sorted(set(assigned))
        assert_array_equal(answer(predictor, X), assigned[:, None] == predictor.classes)


@pytest.mark.parametrize("kind", [mixture.GaussianMixture, mixture.BayesianGaussianMixture])
def test_a_mixture_is_explained_by_its_probabilities(kind):
    model = kind(n_components=3, random_state=0).fit(X)
    predictor = opened(model, X)
    assert (predictor.kind, predictor.outputs) == ("clusterer", ["0", "1", "2"])
    assert_allclose(shap_totals(predictor, X[:3]), model.predict_proba(X[:3]), atol=1e-12)


@pytest.mark.parametrize(
    "model",
    [
        en.IsolationForest(n_estimators=5, random_state=0),
        OneClassSVM(),
        lm.SGDOneClassSVM(random_state=0),
        LocalOutlierFactor(novelty=True),
        EllipticEnvelope(random_state=0),
        scaled(OneClassSVM()),
    ],
)
def test_an_anomaly_detector_is_explained_by_its_score(model):
    model.fit(X)
    for given in (model, model.decision_function):
        predictor = opened(given, X)
        assert (predictor.kind, predictor.classes) == ("anomaly_detector", None)
        assert predictor.scale == predictor.prediction_scale == "normality_score"
    assert_allclose(shap_totals(predictor, X[:3])[:, 0], model.decision_function(X[:3]), atol=1e-9)


class Distance:
    """Shaped like PyOD's detectors, whose scores rise for odd rows."""

    decision_scores_, threshold_ = np.zeros(1), 2.0

    def decision_function(self, rows):
        return np.linalg.norm(rows, axis=1)

    def predict(self, rows):
        return (self.decision_function(rows) > self.threshold_).astype(int)

    def predict_proba(self, rows):
        return np.eye(2)[self.predict(rows)]


def test_the_scale_says_which_way_an_anomaly_score_runs():
    predictor = opened(Distance(), X)
    assert (predictor.kind, predictor.scale) == ("anomaly_detector", "anomaly_score")
    assert_allclose(answer(predictor, X)[:, 0], np.linalg.norm(X, axis=1))


class SurvivalAnalysisMixin(BaseEstimator):
    """Named as in scikit-survival."""

    def predict(self, rows):
        return 2 * rows["a"]


class Times(SurvivalAnalysisMixin):
    _predict_risk_score = False


class Curves:
    """Shaped like the fitters of lifelines."""

    def predict_survival_function(self, rows):
        raise NotImplementedError


class Cox(Curves):
    def predict_partial_hazard(self, rows):
        return 2 * rows["a"]


@pytest.mark.parametrize(
    ("model", "scale"),
    [(SurvivalAnalysisMixin(), "risk_score"), (Times(), "survival_time"), (Cox(), "risk_score")],
)
def test_a_survival_model_is_explained_by_its_score(model, scale):
    predictor = opened(model, X)
    assert (predictor.kind, predictor.scale) == ("survival", scale)
    assert_array_equal(answer(predictor, X)[:, 0], 2 * X["a"])


@pytest.mark.parametrize(
    ("model", "remedy"),
    [
        (cluster.DBSCAN().fit(X), "classifier on its labels_"),
        (cluster.KMeans(1, n_init=1).fit(X), "more clusters"),
        (LocalOutlierFactor().fit(X), "novelty=True"),
        (OneClassSVM().fit(X).predict, "fitted model itself"),
        (Curves(), "predict_median"),
    ],
)
def test_a_model_without_a_quantity_to_explain_is_refused_with_the_remedy(model, remedy):
    with pytest.raises(sfi.ModelError, match=remedy):
        opened(model, X)


def test_a_bound_method_has_its_owners_classes():
    model = lm.LogisticRegression().fit(X, GRADES * 10)
    expected = {
        model.predict: ("probability", np.eye(3)[model.predict(X) // 10]),
        model.predict_proba: ("probability", model.predict_proba(X)),
        model.decision_function: ("decision", model.decision_function(X)),
    }
    for method, (scale, values) in expected.items():
        predictor = opened(method, X)
        assert (predictor.classes, predictor.scale) == ([0, 10, 20], scale)
        assert_array_equal(answer(predictor, X), values)
        assert_array_equal(answer(predictor, X, "label")[:, 0], model.predict(X) // 10)


@pytest.mark.parametrize("dtype", [int, float])
def test_a_function_that_returns_labels_as_numbers_needs_classes(dtype):
    model = lm.LogisticRegression().fit(X, GRADES.astype(dtype))

    def graded(rows):
        return model.predict(rows)

    with pytest.raises(sfi.ModelError, match="classes="):
        opened(graded, X)
    predictor = opened(graded, X, classes=[0, 1, 2])
    assert_array_equal(answer(predictor, X), np.eye(3)[graded(X).astype(int)])


def test_a_function_that_returns_flags_is_a_binary_classifier():
    predictor = opened(lambda rows: rows["a"] > 0, X)
    assert (predictor.classes, predictor.gives_only_labels) == ([False, True], True)
    assert_array_equal(answer(predictor, X)[:, 0], X["a"] > 0)


@pytest.mark.parametrize(
    "function", [lambda rows: 2 * rows["rooms"], lambda rows: np.where(rows["rooms"], 10.0, 20.0)]
)
def test_a_quantity_of_few_whole_values_stays_a_quantity(function):
    rows = pd.DataFrame({"rooms": GRADES})
    assert_array_equal(answer(opened(function, rows), rows)[:, 0], function(rows))


@pytest.mark.parametrize("classes", [[1, 2], [0, 1], [1, 0], [-1, 1], ["no", "yes"]])
def test_probabilities_stay_probabilities_in_a_batch_of_zeros_and_ones(classes):
    predictor = opened(lambda rows: np.clip(rows["a"] + 0.5, 0, 1), X, classes=classes)
    for a, expected in ((5.0, 1), (-5.0, 0), (0.25, 0.75)):
        assert_array_equal(answer(predictor, X.assign(a=a)), expected)
        assert_array_equal(answer(predictor, X.assign(a=a), "label"), expected > 0.5)


def test_an_objects_own_threshold_gives_its_labels():
    class Cautious:
        def predict_proba(self, rows):
            return 1 / (1 + np.exp(rows[["a"]].to_numpy() * [1, -1]))

        def predict(self, rows):
            return (self.predict_proba(rows)[:, 1] > 0.2).astype(float)

    assert_array_equal(answer(opened(Cautious(), X), X, "label")[:, 0], Cautious().predict(X))


def test_labels_stay_labels_though_they_are_floats():
    predictor = opened(lambda rows: 1.0 + (rows["a"] > 0), X, classes=[1, 2])
    assert predictor.gives_only_labels
    assert_array_equal(answer(predictor, X.assign(a=-1.0)), 0)
    assert_array_equal(answer(predictor, X.assign(a=1.0)), 1)


@pytest.mark.parametrize(
    "function", [lambda rows: rows["a"] - rows["b"], lambda rows: rows[["b", "a"]]]
)
def test_a_functions_margins_are_not_called_probabilities(function):
    predictor = opened(function, X, classes=["no", "yes"])
    assert predictor.scale == predictor.prediction_scale == "decision"
    assert_array_equal(answer(predictor, X)[:, 0], X["a"] - X["b"])
    assert_array_equal(answer(predictor, X, "label")[:, 0], X["a"] > X["b"])
