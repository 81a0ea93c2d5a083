"""Search that works when the site is opened from a disk, with no server and no network.

A browser starts no worker from a file, and the theme's remedy is a script that it downloads. Here
the worker's code is put in the page, and is started from memory.
"""

import json
from typing import Any

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

_PATH = "assets/javascripts/search-worker.js"
_SCRIPT = """window.Worker = class extends Worker {
  constructor() { super(URL.createObjectURL(new Blob([%s], {type: "text/javascript"}))); }
};
"""


def on_config(config: MkDocsConfig) -> None:
    config.extra["polyfills"] = [_PATH]


def on_files(files: Files, config: MkDocsConfig, **_: Any) -> None:
    (worker,) = (x for x in files.javascript_files() if "/workers/search." in x.src_uri)
    script = _SCRIPT % json.dumps(worker.content_string)
    files.append(File.generated(config, _PATH, content=script))
