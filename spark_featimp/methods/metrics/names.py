"""Spells the names of metrics for plots and sentences."""

from __future__ import annotations

_WORDS = {"d2": "D²", "r2": "R²", "ovo": "one-vs-one", "ovr": "one-vs-rest"}
_WORDS |= {
    word.lower(): word for word in ("AUC", "Brier", "F1", "NDCG", "Poisson", "ROC", "Tweedie")
}


def metric_name(metric: str) -> str:
    """Turn a scorer's name, such as neg_log_loss or roc_auc, into words."""
    return " ".join(_WORDS.get(word, word) for word in metric.removeprefix("neg_").split("_"))
