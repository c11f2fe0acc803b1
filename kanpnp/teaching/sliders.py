"""Sliders that redraw a figure."""

import html
from collections.abc import Callable, Iterable
from io import BytesIO
from typing import Any

import ipywidgets
import matplotlib.pyplot as plt


def explore(plot: Callable[..., object], **choices: Iterable[Any]) -> ipywidgets.VBox:
    """Build a widget that redraws a figure whenever a slider moves.

    Args:
        plot: Draws one figure with pyplot, from keyword arguments.
        **choices: The values of each argument of `plot`. A slider starts at its middle value.

    Returns:
        A box with the sliders, an error label and the figure.
    """
    sliders = {
        name: ipywidgets.SelectionSlider(
            options=[(f"{v:.3g}" if isinstance(v, float) else str(v), v) for v in values],
            description=name.replace("_", " "),
            style={"description_width": "initial"},
            layout={"width": "30em"},
            continuous_update=False,
        )
        for name, values in choices.items()
    }
    figure = ipywidgets.Image(
        format="png", layout={"max_width": "100%", "align_self": "flex-start"}
    )
    error_label = ipywidgets.HTML()

    def render_png(**overrides: Any) -> bytes:
        # Never cached: `plot` reads the notebook's variables, which a student may have changed.
        png = BytesIO()
        with plt.ioff():
            try:
                plot(**{name: slider.value for name, slider in sliders.items()} | overrides)
                plt.savefig(png, format="png", pil_kwargs={"compress_level": 1})
            finally:
                plt.close()
        return png.getvalue()

    def update_figure(_change: object) -> None:
        try:
            figure.value = render_png()
        except Exception as error:  # an exception in a callback would reach only Jupyter's log
            error_label.value = html.escape(
                f"The figure failed with {type(error).__name__}: {error}. Has another cell "
                "changed its variables? Run the cells above again."
            )
            figure.layout.display = "none"
        else:
            error_label.value, figure.layout.display = "", None

    for slider in sliders.values():
        slider.index = len(slider.options) // 2
        slider.observe(update_figure, "index")
    # Render each slider's extremes now, so that an error fails the cell and nbval reports it.
    for name, slider in sliders.items():
        for index in {0, len(slider.options) - 1} - {slider.index}:
            render_png(**{name: slider.options[index][1]})
    figure.value = render_png()
    return ipywidgets.VBox([*sliders.values(), error_label, figure])
