"""A page of HTML that needs no other file. Whatever it is given is text, never markup."""

import base64
import html
from collections.abc import Iterable, Sequence

_STYLE = """body { font: 11pt sans-serif; max-width: 190mm; margin: 8mm auto; overflow-wrap: anywhere }
h1 { font-size: 17pt } h2 { font-size: 13pt; margin-top: 8mm; border-bottom: 1px solid #999 } h3 { font-size: 11pt }
img { width: 100% } figure { display: inline-block; vertical-align: top; margin: 2mm 1% 2mm 0; break-inside: avoid }
figcaption { font-size: 9.5pt } h2, h3 { break-after: avoid }
td, th { padding: 1mm 5mm 1mm 0; vertical-align: top; text-align: left } td:first-child { min-width: 35mm }
.columns { font-size: 9.5pt; overflow-wrap: normal } .columns td:first-child { overflow-wrap: anywhere }
pre { font-size: 9pt; white-space: pre-wrap }
.warning { border-left: 2mm solid #b00020; padding: 1mm 3mm; font-weight: bold }"""


class Page:
    """Collects the parts of a page, from the top down."""

    def __init__(self, title: str) -> None:
        self._parts = ['<!doctype html><html lang="en"><meta charset="utf-8">', f"<style>{_STYLE}</style>"]
        self._add("title", title)
        self._add("h1", title)

    def heading(self, text: str, level: int = 2) -> None:
        self._add(f"h{level}", text)

    def paragraph(self, text: str) -> None:
        self._add("p", text)

    def warning(self, text: str) -> None:
        """A paragraph that stands out. An empty text adds nothing."""
        if text:
            self._parts.append(f'<p class="warning">{html.escape(text)}</p>')

    def preformatted(self, text: str) -> None:
        self._add("pre", text)

    def table(self, rows: Iterable[Sequence[object]], header: Sequence[str] = ()) -> None:
        lines = ["".join(f"<td>{html.escape(str(cell))}</td>" for cell in row) for row in rows]
        if header:
            lines.insert(0, "".join(f"<th>{html.escape(cell)}</th>" for cell in header))
        start = '<table class="columns">' if header else "<table>"
        self._parts.append(start + "".join(f"<tr>{line}</tr>" for line in lines) + "</table>")

    def picture(self, png: bytes, caption: str, width_percent: int = 100) -> None:
        """A picture with its caption. Narrow ones share a row."""
        source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
        text = html.escape(caption)
        self._parts.append(
            f'<figure style="width: {width_percent}%"><img alt="{text}" src="{source}">'
            f"<figcaption>{text}</figcaption></figure>"
        )

    def content(self) -> bytes:
        return "\n".join([*self._parts, "</html>\n"]).encode(errors="backslashreplace")

    def _add(self, tag: str, text: str) -> None:
        self._parts.append(f"<{tag}>{html.escape(text)}</{tag}>")
