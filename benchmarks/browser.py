"""Uses a report in headless Chromium. `python -m benchmarks.browser` times its sort."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from html import unescape
from pathlib import Path
from typing import Any

import numpy as np

import gpusel

_FLAGS = (
    "headless disable-gpu disable-quic no-first-run disable-background-networking "
    "disable-component-update disable-sync allow-file-access-from-files"
)
_TIME_THE_SORT = """
return [...page.querySelectorAll("th button")].map(button => {
  const started = performance.now();
  button.click();
  page.body.offsetHeight;
  return [button.textContent, (performance.now() - started) / 1000];
});"""


def chromium(page: Path, *flags: str) -> str:
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    as_root = " no-sandbox" if is_root else ""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        options = [f"--{flag}" for flag in (*(_FLAGS + as_root).split(), *flags)]
        command = [str(shutil.which("chromium")), f"--user-data-dir={profile}", *options]
        done = subprocess.run(
            [*command, page.as_uri()], capture_output=True, timeout=120, check=True
        )
    return done.stdout.decode()


def in_browser(report: Path, script: str, width: int = 1200, waits: bool = False) -> Any:
    """What the body of an async function returns. It gets the report's `frame` and its `page`.

    If it `waits`, the browser's clock is a virtual one.
    """
    holder = report.with_name("holder.html")
    holder.write_text(
        f"""<meta charset="utf-8"><body>
        <iframe width="{width}" height="800" src="{report.name}"></iframe>
        <script>addEventListener("load", async () => {{
          const frame = document.querySelector("iframe"), page = frame.contentDocument;
          const found = await (async () => {{ {script} }})().catch(String);
          document.body.textContent = JSON.stringify(found);
        }});</script></body>""",
        "utf-8",
    )
    waiting = ["virtual-time-budget=20000"] if waits else []
    dumped = chromium(holder, "dump-dom", *waiting)
    return json.loads(unescape(re.findall(r"<body>(.*)</body>", dumped, re.DOTALL)[0]))


def main() -> None:
    X = np.random.default_rng(0).normal(size=(300, 5000))
    selector = gpusel.BorutaShap(random_state=0).fit(X, X[:, :3].sum(axis=1))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "report.html")
        selector.report(path)
        for field, seconds in in_browser(path, _TIME_THE_SORT):
            print(f"Sorting 5,000 rows by {field}, with layout: {seconds:.2f} s")


if __name__ == "__main__":
    main()
