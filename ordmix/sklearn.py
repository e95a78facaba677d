"""A scikit-learn classifier. It needs the extra ``ordmix[sklearn]``."""

import dataclasses
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.preprocessing import scale
from sklearn.utils import Tags, check_random_state
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from ordmix.data import labels
from ordmix.data.labels import Label
from ordmix.data.messages import format_values, warn
from ordmix.data.nonresponse import select_answers
from ordmix.data.tables import as_columns, as_frame, has_named_columns
from ordmix.models import LSBPMixture, Model
from ordmix.workflow.fitting import fit


class OrdinalClassifier(ClassifierMixin, BaseEstimator):
    """Any ordmix model as a classifier of numeric features.

    As everywhere in scikit-learn, `classes_` is sorted, and `predict_proba` follows it. The model
    itself takes the order of `levels`, or the declared order of `y`, or that of the numbers.

    Parameters
    ----------
    model
        By default ``LSBPMixture()``. Its fields are nested parameters, as in
        ``set_params(model__num_components=3)``.
    levels
        The classes, lowest first. Give them for text, and where a fold may lack a class. They are
        required in `cross_val_predict`, `VotingClassifier` and any other meta-estimator that
        recodes `y` as 0, 1, ... in sorted order, unless that order is the right one.
    chains, draws, warmup
        As in `ordmix.fit`.
    random_state
        The seed or generator, for reproducible fits.

    Attributes
    ----------
    fit_
        The `ordmix.Fit`, with its diagnostics.
    """

    def __init__(
        self,
        model: Model | None = None,
        *,
        levels: Any = None,
        chains: int | None = None,
        draws: int | None = None,
        warmup: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.model = model
        self.levels = levels
        self.chains = chains
        self.draws = draws
        self.warmup = warmup
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters and, if `deep`, the fields of `model` as ``model__<field>``."""
        fields = _get_fields(self.model) if deep else {}
        return super().get_params(deep) | {f"model__{name}": item for name, item in fields.items()}

    def set_params(self, **params: Any) -> Self:
        """Set parameters. Models are immutable, so ``model__<field>`` replaces `model`."""
        nested = {key: value for key, value in params.items() if key.startswith("model__")}
        super().set_params(**{key: value for key, value in params.items() if key not in nested})
        if nested:
            changes = {key.removeprefix("model__"): value for key, value in nested.items()}
            self.model = _replace_fields(self._get_model(), changes)
        return self

    def fit(self, X: Any, y: Any) -> Self:
        """Sample the posterior."""
        model, original_y = self._get_model(), y
        self._feature_labels = X.columns if isinstance(X, pd.DataFrame) else None
        X, y = validate_data(self, X, y, dtype=float, accept_sparse="csr")
        check_classification_targets(y)
        X = X.toarray() if sparse.issparse(X) else X
        if (levels := model.levels if self.levels is None else self.levels) is not None:
            order = _match_levels(
                labels.validate_levels(levels), y, isinstance(original_y, np.ndarray)
            )
        else:
            order = _get_declared_order(original_y) or _infer_order(model, X, y)
            if model.is_ordered:
                totals = pd.Series(y).value_counts().reindex(order, fill_value=0).to_numpy()
                order = np.array(order)[select_answers("y", order, totals)].tolist()
        if len(order) < 2:
            raise ValueError("y has only one class. List the others in levels=.")
        self.classes_ = np.unique(order)
        if model.levels is not None and set(order) != set(labels.validate_levels(levels)):
            # The model names its own classes, so it needs the original labels instead of the codes.
            y, order = np.unique(model.levels)[y], list(model.levels)
        if hasattr(self, "feature_names_in_") and not model.is_builtin:
            # A subclass may read a column by name.
            X = pd.DataFrame(X, columns=self.feature_names_in_)
        self.fit_ = fit(
            model,
            X=X,
            y=y,
            levels=order,
            chains=self.chains,
            draws=self.draws,
            warmup=self.warmup,
            seed=check_random_state(self.random_state).randint(2**31),
            progress=False,
        )
        self._columns = np.argsort(np.array(self.fit_.levels))
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the posterior mean probability of each of `classes_`."""
        check_is_fitted(self)
        X = validate_data(
            self, self._align_features(X), reset=False, dtype=float, accept_sparse="csr"
        )
        return self.fit_.predict_proba(X).to_numpy()[:, self._columns]

    def predict(self, X: Any) -> np.ndarray:
        """Return the most probable class."""
        class_indices = self.predict_proba(X).argmax(1)
        return self.classes_[class_indices]

    def _get_model(self) -> Model:
        return LSBPMixture() if self.model is None else self.model

    def _align_features(self, X: Any) -> Any:
        """Match integer column labels by name. scikit-learn checks only names that are text."""
        fitted = self._feature_labels
        if fitted is None or hasattr(self, "feature_names_in_") or not isinstance(X, pd.DataFrame):
            return X
        return X[fitted] if fitted.is_unique and set(X.columns) == set(fitted) else X


def _get_fields(value: Any) -> dict[str, Any]:
    fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
    return {field.name: getattr(value, field.name) for field in fields if field.init}


def _replace_fields(value: Any, changes: Mapping[str, Any]) -> Any:
    """Return a dataclass with `changes`, in which a key such as "prior__scale" is nested."""
    current = _get_fields(value)
    if all(key in current and current[key] is item for key, item in changes.items()):
        return value
    direct, nested = {}, defaultdict[str, dict[str, Any]](dict)
    for key, item in changes.items():
        name, _, nested_key = key.partition("__")
        if name not in current:
            raise ValueError(
                f"Invalid parameter {name!r} for {type(value).__name__}. Valid parameters are "
                f"{list(current)}."
            )
        if nested_key:
            nested[name][nested_key] = item
        else:
            direct[name] = item
    # A default prior depends on the other fields, so it must be chosen again.
    others = {name: item for name, item in current.items() if name != "prior"}
    if "prior" in current and type(value)(**others).prior == value.prior:
        current = others
    value = type(value)(**current | direct)
    inner = {name: _replace_fields(getattr(value, name), items) for name, items in nested.items()}
    return dataclasses.replace(value, **inner) if inner else value


def _match_levels(levels: list[Label], y: np.ndarray, is_array: bool) -> list[Label]:
    """Return `levels` in the encoding of `y`: unchanged, or as a meta-estimator's sorted codes."""
    is_matched = labels.find_codes(pd.Series(y), levels) >= 0
    is_code = is_array and y.dtype.kind == "i" and 0 <= y.min() <= y.max() < len(levels)
    if is_matched.all() or not is_code:
        return levels
    if y.max() < len(levels) - 1:
        raise ValueError(
            f"y holds the codes {format_values(np.unique(y))} instead of the {len(levels)} labels "
            "in levels=, so it is unknown which class is absent. List only the classes that "
            "occur, and use stratified folds."
        )
    return np.unique(levels, return_inverse=True)[1].tolist()


def _get_declared_order(y: Any) -> list[Label]:
    """Return the categories of a vector or one-column frame that declares their order, or []."""
    column = (as_frame(y, "y") if has_named_columns(y) else as_columns(y, "y")).iloc[:, 0]
    return labels.find_unique(column) if labels.is_ordered(column) else []


def _infer_order(model: Model, X: np.ndarray, y: np.ndarray) -> list[Label]:
    """Order classes that have no declared order."""
    classes, codes = np.unique(y, return_inverse=True)
    unique_labels = classes.tolist()
    is_text = any(isinstance(labels.normalize_label(label), str) for label in unique_labels)
    if classes.dtype == bool or not is_text or not model.is_ordered:
        return labels.sort_labels(unique_labels)
    if len(unique_labels) <= 2:
        return unique_labels
    if not model.has_level_specific_slopes:
        raise ValueError(f"The classes {format_values(classes)} have no order. Pass levels=[...].")
    # scikit-learn requires that text be accepted, and no result should depend on its spelling.
    order = classes[_order_classes(X, codes)].tolist()
    warn(
        f"The classes have no order, so they are fitted as unordered, each with separate "
        f"coefficients, in the sequence that separates them best: {format_values(order)}. Pass "
        "levels=[...] to make use of their order."
    )
    return order


def _order_classes(X: np.ndarray, codes: np.ndarray) -> list[int]:
    """Order the class codes so that a hyperplane best separates each from all the later ones.

    That is what a continuation ratio assumes, so an intermediate class must not come first.
    """
    # At this scale the ridge penalty keeps wide data from separating every class.
    X, remaining, order = scale(X) / X.shape[1] ** 0.5, pd.unique(codes).tolist(), []
    while len(remaining) > 2:
        is_remaining = np.isin(codes, remaining)
        splits = {
            code: _fit_split(X[is_remaining], codes[is_remaining] == code) for code in remaining
        }
        order.append(min(remaining, key=lambda code: splits[code][0]))
        remaining.remove(order[-1])
        # The nearest class comes next, which keeps the last two of an ordinal scale in order.
        proximity = pd.Series(X @ splits[order[-1]][1]).groupby(codes).mean()
        remaining.sort(key=lambda code: -proximity[code])
    return order + remaining


def _fit_split(X: np.ndarray, is_class: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the log loss and the slopes of a ridge logistic regression with balanced classes."""
    weights = compute_sample_weight("balanced", is_class)
    regression = LogisticRegression(max_iter=1000).fit(X, is_class, weights)
    loss = log_loss(is_class, regression.predict_proba(X), sample_weight=weights)
    return loss, regression.coef_[0]
