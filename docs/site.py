"""A hook of mkdocs that adds the pages which lie outside docs/, as if they lay inside it."""

import os
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).resolve().parents[1]
OUTSIDE = "*.md", "LICENSE", "examples/*.*", "ports/*/README.md"


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for path in (path for pattern in OUTSIDE for path in ROOT.glob(pattern)):
        name = path.relative_to(ROOT).as_posix()
        files.append(File.generated(config, name, abs_src_path=str(path)))
    return files


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    """Links are written for the repository's layout, and are moved to the site's."""

    def moved(link: re.Match[str]) -> str:
        target = (Path(str(page.file.abs_src_path)).parent / link[0]).resolve()
        name = target.relative_to(ROOT).as_posix().removeprefix("docs/")
        return Path(os.path.relpath(name, Path(page.file.src_uri).parent)).as_posix()

    return re.sub(r"(?<=\]\()(?!https?:)[^)#]+", moved, markdown)
