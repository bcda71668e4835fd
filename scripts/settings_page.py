"""Rewrites the tables of docs/parameters.md from the table of settings."""

from pathlib import Path

from vrf_perception.settings.table import GROUPS, rows

PAGE = Path(__file__).parents[1] / "docs" / "parameters.md"
MARKER = "<!-- `make docs` writes the rest of this page from vrf_perception/settings/table.py. -->\n"


def page():
    lines = [PAGE.read_text(encoding="utf-8").partition(MARKER)[0] + MARKER]
    for group in GROUPS:
        lines += [f"## {group.__doc__}", "", "| name | default | values | live | meaning |", "|---|---|---|---|---|"]
        for row in rows(group).values():
            default = f"`{str(row.default).lower()}`" if row.default != "" else ""
            cells = f"`{row.name}`", default, row.validator.allowed, "yes" if row.live else "no", row.description
            lines.append(f"| {' | '.join(cells)} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
