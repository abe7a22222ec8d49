"""Runs the Python blocks of each page, in order, and each example. Checks the links."""

import multiprocessing
import os
import re
import runpy
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^```python\n(?!# doc: skip)(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("export/*.md")])
EXAMPLES = [
    pytest.param(path, id=path.name, marks=[pytest.mark.full] * ("GB download" in path.read_text()))
    for path in sorted(ROOT.glob("examples/*.py"))
]


def script_of(page):
    """The page with all but its Python blanked, so that a traceback has the page's line numbers."""
    script = ""
    for block in BLOCK.finditer(page):
        script += "\n" * (page.count("\n", 0, block.start(1)) - script.count("\n")) + block[1]
    return script


def run_as_main(script, folder):
    os.chdir(folder)
    sys.argv = [str(script)]
    sys.path.insert(0, str(script.parent))
    runpy.run_path(str(script), run_name="__main__")


def run(script, folder):
    """Each script gets a fork of one process, which pays for the slow imports once."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["zlib", "paddle", "paddlenlp"])
    with ProcessPoolExecutor(1, context) as pool:
        pool.submit(run_as_main, script, folder).result()


def run_page(text, folder):
    script = folder / "page.py"
    script.write_text(script_of(text))
    run(script, folder)


def name_of(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize("page", [p for p in PAGES if BLOCK.search(p.read_text())], ids=name_of)
def test_page_runs(page, tmp_path):
    run_page(page.read_text(), tmp_path)


@pytest.mark.parametrize("example", EXAMPLES)
def test_example_runs(example, tmp_path):
    run(example, tmp_path)


def test_a_failing_block_fails_its_page(tmp_path):
    blocks = ["x = 7", "# doc: skip\nx = 8", "raise KeyError(x)"]
    with pytest.raises(KeyError, match="7") as caught:
        run_page("".join(f"Text.\n```python\n{block}\n```\n" for block in blocks), tmp_path)
    assert 'page.py", line 12' in str(caught.value.__cause__)


def without_blocks(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    """The anchors that GitHub makes of the page's headings."""
    headings = re.findall(r"^#+ (.*)", without_blocks(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    name, _, anchor = link.partition("#")
    target = page.parent / name if name else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_to_files_and_headings(page):
    prose = re.sub(r"`[^`\n]*`", "", without_blocks(page))
    links = re.findall(r"\]\((?!\w+:)([^)]+)", prose)
    assert [link for link in links if not leads_somewhere(page, link)] == []


@pytest.mark.parametrize(
    ("top", "endings"), [("fast_generation", {".py"}), ("ops", {".cc", ".h", ".cu", ".cuh"})]
)
def test_the_code_map_names_every_source_file(top, endings):
    """If this fails, update the row of that file's folder in docs/architecture.md."""
    table = (
        (ROOT / "docs/architecture.md").read_text().split(f"| In `{top}/` |")[1].split("\n\n")[0]
    )
    mapped = {
        Path(folder, name)
        for folder, names in re.findall(r"^\| `(\S+/)` \|.*\|(.*)\|$", table, re.MULTILINE)
        for name in re.findall(r"`(\w+)`", names)
    }
    files = (path.relative_to(ROOT / top) for path in (ROOT / top).rglob("*"))
    assert mapped == {
        file.with_suffix("")
        for file in files
        if file.suffix in endings and file.parts[0] != "tests" and not file.stem.startswith("__")
    }
