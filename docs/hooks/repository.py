"""A link to a file of the repository, such as an example, leads to a copy of it in the site."""

import posixpath
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

_OUTWARD_LINK = re.compile(r"\[([^\]]+)\]\((\.\./[^)#]+)\)")


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    docs, folder = Path(config.docs_dir), posixpath.dirname(page.file.src_uri)

    def relinked(link: re.Match[str]) -> str:
        target = (docs / folder / link[2]).resolve()
        if target.is_relative_to(docs) or not target.exists():
            return link[0]  # MkDocs checks it
        if target.is_dir():
            return link[1]
        copy = f"repository/{target.relative_to(docs.parent).as_posix()}.txt"
        if copy not in files.src_uris:
            files.append(
                File.generated(config, copy, content=target.read_text("utf-8").encode("utf-8-sig"))
            )
        return f"[{link[1]}]({posixpath.relpath(copy, folder or '.')})"

    return _OUTWARD_LINK.sub(relinked, markdown)
