"""pip accepts the git URLs that the docs show, as they are written there."""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]
COMMAND = re.compile(r"pip install (.*git\+file:[^`#\n]*)")

# A project of the same name that is quick to read, because pip is only asked what it would do.
STAND_IN = """
[project]
name = "fast-generation"
version = "7"
optional-dependencies = {cpu = []}
"""


def test_the_documented_git_urls_resolve(tmp_path: Path) -> None:
    (tmp_path / "pyproject.toml").write_text(STAND_IN)
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for words in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Start"]):
        subprocess.run([*git, *words], cwd=tmp_path, check=True)
    commands = [found for page in PAGES for found in COMMAND.findall(page.read_text())]
    assert commands
    for arguments in commands:
        pip = '"$0" -m pip install --dry-run --no-index --no-build-isolation --ignore-installed'
        command = ["sh", "-c", f"{pip} {arguments}", sys.executable]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert re.search("Would install fast.generation-7", result.stdout), result.stderr
        # Newer pips accept a URL without a host, but 23.2.1, which Python 3.11 brings, does not.
        assert "@ git+file://$" not in arguments
