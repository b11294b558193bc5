"""The manual's examples work in real psql.

A page's `sql` blocks run in order, in one session, on an empty warehouse. A `text` block that directly follows one is
what psql prints for it, command tags included; there `...` stands for any text.
"""

import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from conftest import Server

ROOT = Path(__file__).resolve().parents[2]
EXAMPLE = re.compile(r"^ *```sql\n(?P<sql>.*?)^ *```$(?:\s*^ *```text\n(?P<output>.*?)^ *```$)?", re.M | re.S)
SEPARATOR = "~~next~example~~"


@dataclass
class Example:
    fence_line: int
    sql: str
    output: str | None


def examples(page: Path) -> list[Example]:
    text = page.read_text(encoding="utf-8")
    return [
        Example(text.count("\n", 0, found.start()) + 1, found["sql"], found["output"])
        for found in EXAMPLE.finditer(text)
    ]


def script(page: Path) -> str:
    """Each statement is on the same line as in the page, so that psql's errors point there."""
    text = ""
    for example in examples(page):
        text += "\n" * (example.fence_line - 1 - text.count("\n")) + f"\\echo {SEPARATOR}\n{example.sql}"
    return text


def trimmed(output: str) -> str:
    return "\n".join(line.strip() for line in output.strip().splitlines())


PAGES = [ROOT / "README.md", *(page for page in sorted(ROOT.glob("docs/*.md")) if examples(page))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_print_what_the_page_shows(page: Path, server: Server, tmp_path: Path) -> None:
    assert examples(page)
    (tmp_path / page.name).write_text(script(page), encoding="utf-8")
    psql = subprocess.run(
        ["psql", "--no-psqlrc", "--set", "ON_ERROR_STOP=1", "--file", page.name, server.dsn],
        cwd=tmp_path,
        env=os.environ | {"PGCLIENTENCODING": "UTF8", "LC_ALL": "C.UTF-8"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        timeout=300,
    )
    assert psql.returncode == 0, psql.stderr

    mismatches = []
    for example, printed in zip(examples(page), psql.stdout.split(SEPARATOR + "\n")[1:], strict=True):
        if example.output is not None:
            pattern = ".*".join(map(re.escape, trimmed(example.output).split("...")))
            if not re.fullmatch(pattern, trimmed(printed), re.S):
                mismatches.append(f"{page.name}:{example.fence_line} shows\n{example.output}psql prints\n{printed}")
    if mismatches:
        pytest.fail("\n".join(mismatches), pytrace=False)
