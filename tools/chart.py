"""Draw the loaders' speeds: python -m tools.chart RESULTS.json docs/images/speed.png"""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

BARS = {
    "research loader": ("Research loader (float32)", "#9aa0a6"),
    "wdsvid float32": ("wdsvid (float32)", "#2a6fdb"),
    "wdsvid float32, transcoded": ("wdsvid, transcoded (float32)", "#12377a"),
    "wdsvid float32, transcoded to MPEG-2": ("wdsvid, MPEG-2 (float32)", "#0b1f45"),
    "expert": ("webdataset + torchcodec (uint8)", "#9aa0a6"),
    "expert, transcoded": ("The same, transcoded (uint8)", "#6b7075"),
    "wdsvid uint8": ("wdsvid (uint8)", "#2a6fdb"),
    "wdsvid uint8, transcoded": ("wdsvid, transcoded (uint8)", "#12377a"),
    "wdsvid uint8, transcoded to MPEG-2": ("wdsvid, MPEG-2 (uint8)", "#0b1f45"),
}


def main(results: str, out: str) -> None:
    sections = json.loads(Path(results).read_text())["sections"]
    panels = {title: one["figures"] for title, one in sections.items() if "whole loaders" in title}
    figure, axes = plt.subplots(
        1, len(panels), figsize=(11, 3.7), sharex=True, sharey=True, layout="constrained"
    )
    labels, colours = zip(*BARS.values(), strict=True)
    for axis, (title, figures) in zip(axes, panels.items(), strict=True):
        low, median, high = np.percentile([figures[name] for name in BARS], [25, 50, 75], axis=1)
        bars = axis.barh(
            labels, median, color=colours, xerr=[median - low, high - median], ecolor="#e8710a"
        )
        axis.bar_label(bars, fmt="%.1f", padding=3)
        axis.set(
            title=title.partition(",")[0], xlabel="Samples a second on two cores", xmargin=0.15
        )
        axis.spines[["top", "right"]].set_visible(False)
    axes[0].invert_yaxis()
    figure.savefig(out, dpi=100)


if __name__ == "__main__":
    main(*sys.argv[1:])
