"""What is on the page, and what each control does.

Whatever can hold a file's name goes into a Textbox, which shows no markup.
"""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import gradio as gr
from PIL import Image

from rebair_sdk import RebairError
from rebair_sdk.app.guard import MOST_MEGABYTES
from rebair_sdk.app.work import EXAMPLE_SCALE, MOST_REFERENCES, Restored, Work

STYLE = Path(__file__).with_name("style.css")
THEME = gr.themes.Default(font=["system-ui", "sans-serif"], font_mono=["monospace"])

_INTRODUCTION = """## rebair
Restore a photo with detail from sharp photos of the same scene.
**A result is not evidence:** its detail may come from a reference, or be made up by the model."""
_LIMITS = f"""Your files stay on this computer.
You can add {MOST_REFERENCES} references, and {MOST_MEGABYTES} MB at once.
The example is from the Middlebury 2014 stereo data set (Scharstein et al.)."""
_START = "Choose a photo and references, or try the example."
_MIDDLE, _HEIGHT = (0.5, 0.5), 440

Updates = dict[Any, Any]


class Page:
    def __init__(self, work: Work) -> None:
        self._work = work
        with gr.Blocks(title="rebair", analytics_enabled=False, fill_width=True) as self.blocks:
            gr.Markdown(_INTRODUCTION)
            with gr.Row():
                with gr.Column(scale=1, min_width=300):
                    self._add_controls()
                with gr.Column(scale=3, min_width=300):
                    self._add_views()
            self._connect()

    def _add_controls(self) -> None:
        backbone = self._work.restorer.backbone
        # File, unlike Image, hands over the bytes as they are.
        self.photo = gr.File(label="Photo", elem_id="photo", elem_classes="drop")
        self.references = gr.File(
            label="References", file_count="multiple", elem_id="references", elem_classes="drop"
        )
        self.example = gr.Button("Try the example", size="sm")
        scales = [(f"x{scale:g}", scale) for scale in sorted({1, 2, 3, 4, backbone.scale})]
        self.scale = gr.Radio(scales, value=backbone.scale, label="Scale", elem_id="scale")
        self.strength = gr.Slider(0, 2, 1, step=0.1, label="Strength of the references")
        with gr.Row():
            self.start = gr.Button("Restore", variant="primary", scale=2, min_width=100)
            self.stop = gr.Button("Stop", scale=1, min_width=80)
        _text(f"Backbone: {backbone.name}", "Backbone")
        gr.Markdown(_LIMITS, elem_classes="note")

    def _add_views(self) -> None:
        self.restored, self.centre = gr.State(), gr.State(_MIDDLE)
        self.message = _text(_START, "Message")
        with gr.Tabs() as self.tabs:
            with gr.Tab("Mask", id="mask"):
                gr.Markdown("Paint over anything that references must stay out of, if you like.")
                self.editor = gr.ImageEditor(
                    type="pil",
                    format="png",
                    sources=(),
                    transforms=(),
                    layers=False,
                    buttons=[],
                    brush=gr.Brush(colors=["#ff00c8"], color_mode="fixed"),
                    placeholder="Your photo will appear here.",
                    show_label=False,
                    height=_HEIGHT,
                    elem_id="mask",
                )
            with gr.Tab("Compare", id="compare"):
                self.slider = gr.ImageSlider(
                    label="Before | after",
                    format="png",
                    buttons=["fullscreen"],
                    interactive=False,
                    max_height=_HEIGHT,
                    elem_id="slider",
                )
            with gr.Tab("100%"):
                with gr.Row():
                    self.crops = [
                        _picture(label, elem_classes="crop", min_width=280)
                        for label in ("Before", "After")
                    ]
                self.overview = _picture("Click on a place", height=200, elem_id="overview")
            with gr.Tab("Sources"), gr.Row():
                self.usage, self.support = (
                    _picture(label, elem_classes="map", min_width=280)
                    for label in ("Where each reference was used", "What the input bears out")
                )
        with gr.Row(equal_height=True):
            self.before = gr.Radio(
                [("The photo", "input"), ("The result without references", "backbone")],
                value="input",
                label="Before is",
                scale=2,
                min_width=280,
            )
            self.download = gr.DownloadButton("Download the full file", interactive=False)

    def _connect(self) -> None:
        views = [self.slider, *self.crops, self.overview, self.usage, self.support]
        outputs = [self.message, self.tabs, self.restored, self.download, *views]
        # One queue for all that reads photos, so that memory is that of one at a time.
        heavy: dict[str, Any] = {"concurrency_id": "photos", "show_progress_on": self.message}
        quiet: dict[str, Any] = {"show_progress": "hidden", "trigger_mode": "always_last"}
        looking = [self.restored, self.before, self.centre]
        choices = [self.photo, self.references, self.scale, self.strength, self.editor]

        self.example.click(self._example, None, [self.photo, self.references, self.scale], **quiet)
        self.photo.change(self._open, self.photo, [*outputs, self.editor, self.start], **heavy)
        self.start.click(self._restore, [*choices, self.before, self.centre], outputs, **heavy)
        # The editor's bin takes the photo away with the paint.
        self.editor.clear(self._unpainted, self.photo, self.editor, **heavy)
        self.stop.click(self._work.stop)
        self.before.input(self._compared, looking, [self.slider, *self.crops], **quiet)
        self.overview.select(self._look_at, looking[:2], [self.centre, *self.crops], **quiet)

    def _example(self) -> tuple[str, list[str], int]:
        photo, reference = self._work.example()
        return str(photo), [str(reference)], EXAMPLE_SCALE

    def _open(self, photo: str | None) -> Iterator[Updates]:
        # Restore waits until the last photo's mask is gone.
        yield self._no_result() | {self.start: gr.Button(interactive=False)}
        preview, message = None, _START
        if photo:
            try:
                preview, (width, height) = self._work.preview(photo)
                message = f"{Path(photo).name} has {width}x{height} pixels."
            except Exception as error:
                message = self._work.sentence(error)
        yield {
            self.editor: preview,
            self.message: message,
            self.tabs: gr.Tabs(selected="mask"),
            self.start: gr.Button(interactive=True),
        }

    def _unpainted(self, photo: str | None) -> Image.Image | None:
        with suppress(RebairError):  # `_open` has shown it.
            return self._work.preview(photo)[0] if photo else None
        return None

    def _restore(
        self,
        photo: str | None,
        references: list[str] | None,
        scale: float,
        strength: float,
        painting: dict[str, Any] | None,
        before: str,
        centre: tuple[float, float],
        progress: gr.Progress = gr.Progress(),  # noqa: B008 (how Gradio is asked for one)
    ) -> Updates:
        layers = painting["layers"] if painting else []
        mask = next((layer for layer in layers if layer.getbbox()), None)
        try:
            restored = self._work.restore(photo, references or [], scale, strength, mask, progress)
        except Exception as error:  # A model or a plugin may fail in any way on one odd photo.
            return {self.message: self._work.sentence(error)}
        masked = ["References were kept out of what you painted."] if mask else []
        return self._compared(restored, before, centre) | {
            self.restored: restored,
            self.message: "\n".join(restored.lines + masked),
            self.tabs: gr.Tabs(selected="compare"),
            self.overview: restored.preview("result"),
            self.usage: restored.usage,
            self.support: restored.support,
            self.download: gr.DownloadButton(value=restored.file, interactive=True),
        }

    def _no_result(self) -> Updates:
        shown = [self.restored, self.slider, *self.crops, self.overview, self.usage, self.support]
        return {**dict.fromkeys(shown), self.download: gr.DownloadButton(interactive=False)}

    def _compared(
        self, restored: Restored | None, before: str, centre: tuple[float, float]
    ) -> Updates:
        if not restored:
            return {self.slider: None}
        previews = restored.preview(before), restored.preview("result")
        return self._cropped(restored, before, centre) | {self.slider: previews}

    def _look_at(self, restored: Restored | None, before: str, click: gr.SelectData) -> Updates:
        if not restored:
            return {self.centre: _MIDDLE}
        centre = restored.place_of(*click.index)
        return self._cropped(restored, before, centre) | {self.centre: centre}

    def _cropped(self, restored: Restored, before: str, centre: tuple[float, float]) -> Updates:
        pairs = zip(self.crops, (before, "result"), strict=True)
        return {view: restored.crop(which, centre) for view, which in pairs}


def _text(value: str, label: str) -> gr.Textbox:
    return gr.Textbox(
        value,
        label=label,
        show_label=False,
        container=False,
        interactive=False,
        max_lines=8,
        elem_id=label.lower(),
    )


def _picture(label: str, **layout: Any) -> gr.Image:
    return gr.Image(label=label, format="png", buttons=[], interactive=False, **layout)
