"""Tasks: each puts a head on a backbone and owns the targets, the loss and the metrics."""

from vidjax.tasks.attentive import AttentiveClassification
from vidjax.tasks.base import Prediction, Task
from vidjax.tasks.classification import Classification, Classifier
from vidjax.tasks.multi_label import MultiLabelClassification
from vidjax.tasks.regression import NumericPrediction, Regression
from vidjax.tasks.segmentation import MaskPrediction, Segmentation
from vidjax.tasks.verb_noun import VerbNounClassification

__all__ = [
    "AttentiveClassification",
    "Classification",
    "Classifier",
    "MaskPrediction",
    "MultiLabelClassification",
    "NumericPrediction",
    "Prediction",
    "Regression",
    "Segmentation",
    "Task",
    "VerbNounClassification",
]
