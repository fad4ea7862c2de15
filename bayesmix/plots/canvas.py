"""What all plots share: colours, panels, titles and legends."""

import math
import textwrap
from collections.abc import Sequence
from io import BytesIO
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from bayesmix.comparison.clusterings import marked

type Target = Axes | Figure | SubFigure | None

# Okabe and Ito's colours, then three of Paul Tol's. The markers differ too, and repeat only every 90 clusters.
COLORS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#332288", "#999933", "#882255", "#44AA99")
MARKERS = "o^sDvP<>p"
INK, GREY, PALE, ALARM = "#222222", "#777777", "#D5D5D5", "#B3261E"
SINGLE = (6.4, 4.2)  # Inches, of a plot with one panel.


def color(cluster: int) -> str:
    """A cluster's colour; grey for no cluster."""
    return GREY if cluster < 0 else COLORS[cluster % len(COLORS)]


def marker(cluster: int) -> str:
    """A cluster's marker; a cross for no cluster."""
    return "x" if cluster < 0 else MARKERS[cluster % len(MARKERS)]


def key(label: str, **style: Any) -> Line2D:
    """A legend entry, which has no line unless `style` asks for one."""
    return Line2D([], [], label=label, **{"linestyle": "none", "color": INK, **style})


def literal(text: Any, most: int = 40) -> str:
    """The user's text on one line, shortened in the middle, with no dollar sign left to start mathematics."""
    text = " ".join("".join(c if c.isprintable() else " " for c in str(text)).split())
    if len(text) > most:
        text = f"{text[: most // 2]}…{text[1 - most // 2 :]}"
    return text.replace("$", r"\$")


def cluster_label(k: int, fit: Any = None) -> str:
    """A cluster's number, and its name if a known label gives it one."""
    name = None if fit is None else fit.cluster_names_[k]
    return f"cluster {k}" + ("" if name is None else f": {literal(name, 20)}")


def axis_label(name: str, width: int) -> str:
    """A column's name on at most two lines."""
    lines = textwrap.wrap(name, width)
    return "\n".join(literal(line, width) for line in (lines[:1] + [" ".join(lines[1:])] * (len(lines) > 1)))


class Plot(Figure):
    """A figure that a notebook shows without pyplot."""

    def _repr_png_(self) -> bytes:
        self.savefig(image := BytesIO(), format="png")
        return image.getvalue()


class Canvas:
    """A grid of panels on a new figure, or on the user's axes or figure.

    Attributes
    ----------
    axes : (rows, columns) array of Axes
    notes : list of str
        What the reader must know of the rows and columns shown; set in small type by `finish`.
    """

    def __init__(self, target: Target, shape: tuple[int, int] = (1, 1), size: tuple[float, float] = SINGLE) -> None:
        self.notes: list[str] = []
        self.host: Figure | SubFigure | None = None
        if isinstance(target, Axes):
            if shape != (1, 1):
                raise ValueError("This plot has several panels. Pass a figure or subfigure as ax, or fewer columns.")
            self.axes = np.array([[target]])
        elif target is None or isinstance(target, Figure | SubFigure):
            self.host = Plot(figsize=size, layout="constrained") if target is None else target
            if isinstance(target, Figure) and target.get_layout_engine() is None:
                target.set_layout_engine("constrained")
            self.axes = self.host.subplots(*shape, squeeze=False)
        else:
            raise TypeError(f"ax must be matplotlib axes, a figure or a subfigure; got {type(target).__name__}.")
        self.ax: Axes = self.axes[0, 0]
        for ax in self.axes.flat:
            ax.spines[["top", "right"]].set_visible(False)
            if self.axes.size > 1:
                ax.tick_params(labelsize="small")
                ax.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10], min_n_ticks=3))
                ax.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10], min_n_ticks=3))

    @classmethod
    def wrapped(cls, target: Target, panels: int, size: tuple[float, float] = (3.0, 2.3)) -> "Canvas":
        """This many panels of the given size, in lines of up to three."""
        columns = 2 if panels == 4 else min(panels, 3)
        rows, width = math.ceil(panels / columns), max(columns * size[0], 7.2)
        canvas = cls(target, (rows, columns), SINGLE if panels == 1 else (width, rows * size[1] + 0.9))
        for ax in canvas.axes.flat[panels:]:
            ax.set_visible(False)
        return canvas

    def finish(self, title: str, fits: Sequence[Any] = (), legend: Sequence[Artist] = ()) -> Figure:
        """Add the title, with the caveats of the fits shown, the legend and the notes, and return the whole figure."""
        title, sound = marked(title, *fits), all(fit.converged_ for fit in fits)
        style: dict[str, Any] = {"fontsize": "large", "color": INK if sound else ALARM}
        options: dict[str, Any] = {"handles": legend, "frameon": False, "fontsize": "small"}
        figure = self.ax.get_figure(root=True)
        assert isinstance(figure, Figure)
        inches = (self.host or self.ax).bbox.width / figure.dpi
        title = textwrap.fill(title, max(int(10 * inches), 20))
        note = textwrap.fill(" ".join(dict.fromkeys(self.notes)), max(int(15 * inches), 30))
        if self.host is None or self.axes.size == 1:
            self.ax.set_title(title, **style)
        else:
            self.host.suptitle(title, **style)
        if 0 < len(legend) <= 6 and self.host is None:
            self.ax.legend(**options)
        elif legend and self.axes.size == 1:
            self.ax.legend(loc="upper left", bbox_to_anchor=(1, 1), ncols=math.ceil(len(legend) / 16), **options)
        elif legend and self.host and not self.axes[0, -1].get_visible():  # The empty corner of a matrix.
            corner = self.host.add_subplot(self.axes[0, -1].get_subplotspec(), in_layout=False)
            corner.set_axis_off()
            corner.legend(loc="upper right", ncols=math.ceil(len(legend) / 12), **options)
        elif legend and self.host:
            self.host.legend(loc="outside right center", ncols=math.ceil(len(legend) / 16), **options)
        if note and self.host:
            self.host.supxlabel(note, fontsize="small", color=GREY)
        elif note:
            self.ax.annotate(
                note, (0.5, 0), (0, -4), self.ax.xaxis.label, "offset points", ha="center", va="top", size="small"
            ).set_color(GREY)
        return figure
