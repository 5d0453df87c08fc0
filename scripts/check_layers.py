"""Checks src/ against the table of folders in docs/architecture.md: what each may include, and that none is crowded."""

import re
import sys
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
MOST_FILES = 40


def rows_of_folders() -> dict[str, int]:
    section = (ROOT / "docs/architecture.md").read_text().partition("\n## Folders\n")[2].partition("\n## ")[0]
    first_cells = re.findall(r"^\| (`[^|]+) \|", section, re.MULTILINE)
    return {folder: row for row, cell in enumerate(first_cells) for folder in re.findall(r"`(\w+)`", cell)}


def faults() -> list[str]:
    rows = rows_of_folders()
    sources = sorted(path.relative_to(ROOT / "src") for path in (ROOT / "src").glob("*/**/*.*"))
    found = [f"src/{name} is not in the table" for name in sorted({path.parts[0] for path in sources} - rows.keys())]
    for folder, count in Counter(path.parent for path in sources).items():
        if count > MOST_FILES:
            found.append(f"src/{folder} holds {count} files. Give it subfolders, so that it has at most {MOST_FILES}.")
    for path in sources:
        own = path.parts[0]
        for used in sorted(set(re.findall(r'^#include "(\w+)/', (ROOT / "src" / path).read_text(), re.MULTILINE))):
            if used != own and own in rows and rows.get(used, -1) >= rows[own]:
                found.append(f"src/{path} includes from {used}, which is not above {own} in the table")
    return found


if __name__ == "__main__":
    sys.exit("\n".join(faults()) or 0)
