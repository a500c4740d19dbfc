"""Draw the manual's pictures of `inspect`, the report and the viewer. It needs Chromium."""

import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

from playwright.sync_api import sync_playwright

import gnnpolicy

PROJECT = Path(__file__).parents[1]
IMAGES = PROJECT / "docs" / "images"
CHROMIUM = ["--disable-gpu", "--enable-unsafe-swiftshader"]


def shoot_report(page, robot):
    bodies = [robot, "robot-5", "wheeled-0"]
    page.goto(gnnpolicy.report("locomotion", bodies=bodies, out="report.html").absolute().as_uri())
    page.screenshot(path=IMAGES / "report.png")


def shoot_viewer(page, robot):
    command = [sys.executable, "-m", "gnnpolicy", "play", "locomotion", robot, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            address = next(filter(None, (re.search(r"http://\S+", line) for line in server.stderr)))
            page.goto(address[0])
            page.get_by_text("task walk").wait_for(timeout=90_000)
            page.add_style_tag(content=".mantine-Notification-root { display: none }")
            for key in "iii":
                page.keyboard.press(key)
            page.wait_for_timeout(10_000)
            page.screenshot(path=IMAGES / "viewer.png", timeout=90_000)
        finally:
            server.terminate()


def main():
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch), sync_playwright() as playwright:
        robot = shutil.copy(PROJECT / "assets" / "robots" / "demo.urdf", "robot.urdf")
        gnnpolicy.plot_body(robot, out=IMAGES / "inspect.png")
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=CHROMIUM
        )
        page = browser.new_page(viewport={"width": 1150, "height": 680})
        shoot_report(page, robot)
        shoot_viewer(page, robot)


if __name__ == "__main__":
    main()
