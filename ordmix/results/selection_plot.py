"""The figure of a selection, after Figure 1 of Kotti, Manolopoulou and Fearn."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullFormatter

from ordmix.results.plots import create_panels, get_level_colors
from ordmix.results.selection import InclusionDraws

_MAX_LABEL_COUNT, _MIN_ANNOTATED_PROBABILITY = 5, 0.2
_MAX_LABEL_LENGTH = 70


def plot_selection(
    parts: Mapping[str, InclusionDraws], names: Sequence[str], num_models: int
) -> Figure:
    """Draw a column for each part: inclusion probabilities above, the best models below."""
    with create_panels(2 * len(parts), column_count=len(parts)) as (figure, axes):
        figure.set_size_inches(5.6 * len(parts), 6.8)
        for index, (part, inclusion_draws) in enumerate(parts.items()):
            color = get_level_colors(4)[index]
            axes[index].set_title(f"{part.capitalize()} part")
            _draw_inclusion(axes[index], inclusion_draws.probability, names, color)
            _draw_models(
                axes[len(parts) + index], inclusion_draws.rank_models()[:num_models], names, color
            )
    return figure


def _draw_inclusion(ax: Axes, probability: np.ndarray, names: Sequence[str], color: object) -> None:
    ax.vlines(np.arange(len(names)), 0, probability, color=color)
    leading = np.argsort(-probability, kind="stable")[:_MAX_LABEL_COUNT]
    annotated = leading[probability[leading] >= _MIN_ANNOTATED_PROBABILITY]
    ax.plot(annotated, probability[annotated], "o", color=color, markersize=4)
    # Labels are spaced evenly along the top, so that they cannot overlap.
    for rank, index in enumerate(np.sort(annotated)):
        position = ((rank + 0.5) / len(annotated), 0.95)
        line = {"arrowstyle": "-", "color": "0.75", "linewidth": 0.6}
        label = _truncate_label(names[index], 60 // len(annotated))
        options = {"textcoords": "axes fraction", "ha": "center", "fontsize": "small"}
        ax.annotate(label, (index, probability[index]), position, arrowprops=line, **options)  # type: ignore[arg-type]
    ax.set(xlabel="Covariate, by position", ylabel="Inclusion probability", ylim=(0, 1.25))
    ax.set_yticks(np.linspace(0, 1, 5))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))


def _draw_models(
    ax: Axes, ranking: list[tuple[tuple[int, ...], float]], names: Sequence[str], color: object
) -> None:
    labels = [", ".join(names[index] for index in model) or "(none)" for model, _ in ranking]
    positions, probabilities = (
        np.arange(len(ranking)),
        np.array([probability for _, probability in ranking]),
    )
    lower_limit = 10 ** np.floor(np.log10(probabilities.min() / 2))
    ax.hlines(positions, lower_limit, probabilities, color="0.75")
    ax.plot(probabilities, positions, "o", color=color)
    for position, label in zip(positions, labels, strict=True):
        ax.text(
            1.05 * lower_limit,
            position - 0.2,
            _truncate_label(label, _MAX_LABEL_LENGTH),
            size="small",
        )
    ax.set_yticks(positions, map(str, positions + 1))
    ax.set(xscale="log", xlim=(lower_limit, 1.3), xlabel="Probability of the model")
    ax.set(ylim=(len(ranking) - 0.5, -0.8), ylabel="Rank")
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_formatter(NullFormatter())


def _truncate_label(label: str, length: int) -> str:
    return label if len(label) <= length else label[: length - 1] + "…"
