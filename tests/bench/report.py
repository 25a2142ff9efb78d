"""Results as Markdown: all are printed, and the targets go into docs/performance.md on request."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence

from lab import REPOSITORY

from .chart import Panel, draw
from .measure import Spread, machine

PAGE = REPOSITORY / "docs/performance.md"


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(
        "| " + " | ".join(row) + " |" for row in (header, ["---"] * len(header), *rows)
    )


class Report:
    """`section` names its markers in the page, and `chart` its file beside the page."""

    def __init__(self, section: str, chart: str, settings: str) -> None:
        self._section, self._chart = section, PAGE.with_name(chart)
        self._heading = f"{machine()}. {settings} Each figure is a median, with its range."
        self._panels: list[Panel] = []
        self._targets: list[list[str]] = []
        print(self._heading, flush=True)

    def table(self, caption: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
        print(f"\n{caption}\n\n{markdown(header, rows)}", flush=True)

    def panel(self, title: str, bars: Mapping[str, Spread], spec: str) -> None:
        self._panels.append(Panel(title, bars, spec))

    def at_least(self, figure: str, value: Spread, target: float) -> None:
        self._target(figure, value, f"{target:g} or more", value.median >= target)

    def at_most(self, figure: str, value: Spread, target: float) -> None:
        self._target(figure, value, f"{target:g} or less", value.median <= target)

    def under(self, figure: str, value: Spread, target: float) -> None:
        self._target(figure, value, f"under {target:g}", value.median < target)

    def _target(self, figure: str, value: Spread, target: str, met: bool) -> None:
        self._targets.append([figure, f"{value:.2f}", target, "yes" if met else "**no**"])

    def finish(self, publish: bool) -> int:
        """The exit status: 1 if a target is missed."""
        summary = markdown(["figure", "postern", "target", "met"], self._targets)
        print(f"\n{summary}")
        if publish:
            image = f"![Bar charts of the figures behind these]({self._chart.name})"
            self._publish("\n\n".join([self._heading, summary, image]))
        return 0 if all(row[-1] == "yes" for row in self._targets) else 1

    def _publish(self, text: str) -> None:
        begin, end = f"<!-- begin {self._section} -->", f"<!-- end {self._section} -->"
        before, _, after = re.split(f"{begin}|{end}", PAGE.read_text())
        PAGE.write_text(f"{before}{begin}\n\n{text}\n\n{end}{after}")
        self._chart.write_text(draw(self._panels))
        os.chown(self._chart, PAGE.stat().st_uid, PAGE.stat().st_gid)  # The lab may run by sudo.
