"""A report as a browser would take it apart."""

import base64
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree


class Page(HTMLParser):
    def __init__(self, folder):
        super().__init__()
        self.tags, self.addresses, self.texts = [], [], []
        self.feed(Path(folder, "report.html").read_text("utf-8"))
        self.text = " ".join(self.texts)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.addresses += [value for key, value in attributes if key in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data.strip())

    def pictures(self, kind):
        start = f"data:image/{kind};base64,"
        return [
            base64.b64decode(a.removeprefix(start)) for a in self.addresses if a.startswith(start)
        ]

    def figure_texts(self):
        return {
            text
            for svg in self.pictures("svg+xml")
            for text in ElementTree.fromstring(svg).itertext()
        }
