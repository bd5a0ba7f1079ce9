"""What all reports share. Each kind is also read where its command is tested."""

import io
import os
import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from lxml import html

from armtrim_cli.console import Grid, show
from armtrim_cli.reports.elastic import animation
from armtrim_cli.reports.page import Section, legend_above, panels, render
from armtrim_elastic import simulate
from page_support import HOSTILE, page_text
from soft_support import FIBRES, scene_of
from warm_command import HANG_S

GRID = Grid([HOSTILE, "Error"], [[HOSTILE, "1234567.89"]])


def plot_of(names):
    figure, ((axes,),) = panels(1, 1, 1.0)
    for name in names:
        axes.plot([0, 1], label=name)
    axes.set_title(names[0])
    legend_above(figure)
    return figure


@pytest.fixture
def browse(tmp_path):
    """Serves a page on loopback. Gives Chromium's document, and every other path that it wanted."""
    if not (browser := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("there is no chromium on PATH")
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += ["--disable-background-networking", "--disable-component-update", "--dump-dom"]
    flags += [f"--user-data-dir={tmp_path / 'browser'}", *["--no-sandbox"] * (os.getuid() == 0)]

    def load(page):
        asked = set()

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                asked.add(self.path)
                self.send_response(200)
                self.send_header("Content-Type", "text/html")
                self.end_headers()
                self.wfile.write(page.encode())

        with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
            threading.Thread(target=server.serve_forever, args=[0.02]).start()
            try:
                command = [browser, *flags, f"http://127.0.0.1:{server.server_port}/"]
                document = subprocess.check_output(command, encoding="utf-8", timeout=HANG_S)
            finally:
                server.shutdown()
        return document, asked - {"/", "/favicon.ico"}

    return load


def test_in_a_real_browser_names_stay_text_and_nothing_is_fetched(browse, tmp_path):
    section = Section(HOSTILE, HOSTILE, GRID, plot_of([HOSTILE]))
    document, fetched = browse(render(HOSTILE, HOSTILE, [HOSTILE], [section]))
    assert (page_text(document, plots=1).count(HOSTILE), fetched) == (7, set())

    scene = scene_of(tmp_path, muscles=[FIBRES[2] | {"name": HOSTILE}], duration_s=0.025)
    document, fetched = browse(animation(scene, list(simulate(scene))))
    assert (page_text(document, plots=0, player=True).count(HOSTILE), fetched) == (1, set())
    assert html.fromstring(document).get_element_by_id("play").text == "Pause"  # the player ran


def test_a_legend_shows_every_name_within_the_figure():
    names = [f"{HOSTILE}{k}" for k in range(7)]
    (figure := plot_of(names)).savefig(io.BytesIO(), format="raw")
    (legend,) = figure.legends
    assert [text.get_text().strip() for text in legend.texts] == names
    assert legend.get_window_extent().width < figure.bbox.width


def test_the_terminal_takes_no_markup_or_control_code_from_a_name(capsys):
    show({}, False, GRID, Grid(["Joint"], [["a\x1b[2J"]]), "b\x1b]0;title\x07")
    printed = capsys.readouterr().out
    assert printed.count(HOSTILE) == 2
    assert "1234567.89" in printed
    assert not {"\x1b", "\x07"} & set(printed)


def test_json_has_null_for_what_is_no_number(capsys):
    show({"NaN": [float("nan"), -float("inf"), 0.1]}, as_json=True)
    assert "".join(capsys.readouterr().out.split()) == '{"NaN":[null,null,0.1]}'
