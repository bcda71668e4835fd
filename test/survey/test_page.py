"""The page in headless Chromium. A script added to a copy works its controls, and reports what it shows."""

import html
import json
import re
import shutil
import subprocess

import pytest
from geotagged import detector_of, write_flight, write_photo

from vrf_perception.survey import survey

BROWSER = shutil.which("chromium") or shutil.which("google-chrome")
GREEN, RED = "</script><img src=x onerror=document.title='ran'>", "constructor"
FILE = "<i>&amp;.JPG"
USER = """<script>onload = async () => {
  const all = selector => [...document.querySelectorAll(selector)], one = selector => all(selector)[0], report = {};
  const state = () => ({
    cards: all(".card b").map(name => name.textContent),
    markers: all("#markers > g").filter(marker => marker.getBoundingClientRect().x > 0).length,
  });
  const enter = (input, value) => { input.value = value; input.dispatchEvent(new Event("input", {bubbles: true})); };
  report.start = state();
  report.text = document.body.innerText;
  report.pictures = all("img").map(picture => picture.naturalWidth);
  report.places = all(".card").map(card => one(`g[data-id="${card.dataset.id}"]`).getBoundingClientRect())
    .map(box => [box.x, box.y]);
  enter(one("#sort"), "class"), report.sorted = state();
  enter(one("#score"), 0.9), report.sure = state();
  enter(one("#score"), 0), one("#classes input").click(), report.unticked = state();
  one("#classes input").click();
  const scale = one("#scale").textContent, last = one("#markers > g");
  one("#in").click(), report.scales = [scale, one("#scale").textContent];
  last.dispatchEvent(new MouseEvent("click"));
  report.chosen = [one(".card[aria-current]").dataset.id === last.dataset.id, +one("#radius").getAttribute("r")];
  report.title = document.title;
  report.requests = performance.getEntriesByType("resource").length;
  document.body.replaceChildren(Object.assign(document.createElement("pre"), {textContent: JSON.stringify(report)}));
}</script>"""


@pytest.mark.skipif(BROWSER is None, reason="Chromium is not installed")
def test_the_page_shows_sorts_and_filters_its_objects_and_keeps_names_as_text(tmp_path):
    folder = write_flight(tmp_path / "<u>flight")
    write_photo(folder / "DJI_0.JPG", 0, 15).rename(folder / FILE)
    survey(folder, tmp_path / "out", make_detector=detector_of("blue", GREEN, RED))
    page = tmp_path / "alone.html"
    page.write_text((tmp_path / "out/map.html").read_text("utf-8").replace("</body>", f"{USER}</body>"), "utf-8")
    options = [
        "--headless",
        "--no-sandbox",
        "--disable-gpu",
        "--disable-background-networking",
        "--window-size=1200,800",
    ]
    command = [BROWSER, *options, f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom", page.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=200).stdout
    report = json.loads(html.unescape(re.search("<pre>(.*)</pre>", dom)[1]))

    assert report["start"] == {"cards": [RED] * 3 + [GREEN], "markers": 4}
    assert report["sorted"]["cards"] == [GREEN] + [RED] * 3
    assert report["sure"] == {"cards": [RED] * 3, "markers": 3}
    assert report["unticked"] == {"cards": [GREEN], "markers": 1}
    assert report["pictures"] == [128] * 4 and report["requests"] == 0
    *reds, (x, y) = report["places"]
    assert all(x > red[0] and y < red[1] for red in reds)  # the green one is to the north-east
    assert report["scales"][0] != report["scales"][1] and report["chosen"][0] and report["chosen"][1] > 1
    assert report["title"] == "Survey of <u>flight" and FILE in report["text"]
