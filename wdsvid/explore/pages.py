"""HTML that needs no other file. Every text from the data goes through `_text`."""

import html
from base64 import b64encode
from collections.abc import Sequence
from io import BytesIO

from PIL import Image

from wdsvid.errors import printable
from wdsvid.explore.overview import Overview
from wdsvid.explore.pictures import row_of, still, write_film
from wdsvid.explore.scenes import Scene

# Inline, because notebooks drop style sheets from outputs.
_ROW = (
    "display:flex;flex-wrap:wrap;gap:16px;align-items:flex-start;font:13px/1.4 system-ui,sans-serif"
)
_FAINT = "opacity:.7"
_PANEL_HEIGHT = 96


def _text(text: object) -> str:
    # In a span that notebooks do not typeset, or "$5 and $6" would become mathematics.
    return f'<span class="mathjax_ignore tex2jax_ignore">{html.escape(printable(str(text)))}</span>'


def _data_url(image: Image.Image) -> str:
    image.save(file := BytesIO(), "JPEG", quality=88)
    return f"data:image/jpeg;base64,{b64encode(file.getvalue()).decode()}"


def _image(image: Image.Image, name: str) -> str:
    alternative = html.escape(printable(name))
    return f'<img alt="{alternative}" style="max-width:100%" src="{_data_url(image)}">'


def _card(scene: Scene) -> str:
    parts = [f"<div><b>{_text(scene.title)}</b></div>"]
    parts.append(f'<div style="{_FAINT}">{_text(" · ".join(scene.facts))}</div>')
    if len(scene.numbers):
        write_film([scene], file := BytesIO(), titled=False)
        source = f"data:video/mp4;base64,{b64encode(file.getvalue()).decode()}"
        poster = _data_url(still(scene, scene.spread(1)[0], scene.numbers[0]))
        options = 'controls loop playsinline style="max-width:100%"'
        parts.append(f'<video {options} poster="{poster}" src="{source}"></video>')
    if scene.caption:
        style = "white-space:pre-wrap;max-height:5.6em;overflow:auto"
        parts.append(f'<div style="{style}">{_text(scene.caption)}</div>')
    for name, images in scene.panels.items():
        if images:
            parts.append(
                f'<div style="{_FAINT}">{_text(name)}</div>'
                f"{_image(row_of(images, _PANEL_HEIGHT), name)}"
            )
    width = max(320, scene.size[0])
    return (
        f'<div style="width:{width}px;max-width:100%;overflow-wrap:anywhere">{"".join(parts)}</div>'
    )


def cards(scenes: Sequence[Scene]) -> str:
    return f'<div style="{_ROW}">{"".join(map(_card, scenes))}</div>'


def page(title: str, body: str) -> str:
    policy = "default-src 'none'; img-src data:; media-src data:; style-src 'unsafe-inline'"
    return (
        '<!doctype html>\n<html lang="en"><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
        '<meta name="viewport" content="width=device-width">'
        '<meta name="color-scheme" content="light dark">'
        f"<title>{html.escape(printable(title))}</title>"
        f'<body style="margin:20px">{body}</body></html>\n'
    )


def summary(overview: Overview, thumbnails: Sequence[Image.Image]) -> str:
    charts = []
    for title, counts in overview.distributions.items():
        most = max(counts.values(), default=1)
        bars = "".join(
            f'<div style="text-align:right;overflow:hidden;white-space:nowrap">{_text(name)}</div>'
            f'<div style="white-space:nowrap">'
            '<span style="display:inline-block;height:9px;background:#2a6fdb;'
            f'width:{max(1, 70 * count // most)}px"></span> {count:,}</div>'
            for name, count in counts.items()
        )
        grid = "display:grid;grid-template-columns:fit-content(130px) auto;gap:0 6px"
        charts.append(f'<div><b>{title}</b><div style="{grid}">{bars}</div></div>')
    lines = [*(f"Layer {one}" for one in overview.layers), *(f"⚠ {w}" for w in overview.warnings)]
    notes = "".join(f"<div>{_text(line)}</div>" for line in lines)
    strip = _image(row_of(thumbnails, _PANEL_HEIGHT), "thumbnails") if thumbnails else ""
    return (
        f'<div style="{_ROW}">'
        f'<div style="width:100%"><b>{_text(overview.headline)}</b>{notes}</div>'
        f'{"".join(charts)}<div style="width:100%">{strip}</div></div>'
    )
