import re
from pathlib import Path

from app.models.operators import OPERATORS

PAGE = Path(__file__).parents[2] / "docs" / "operators.md"


def test_the_page_lists_each_supported_operator_once():
    section = PAGE.read_text().split("\n## Operators\n")[1].split("\n## ")[0]
    cells = re.findall(r"^\|([^|]*)\|", section, re.MULTILINE)
    assert sorted(re.findall(r"`([\w.]+)`", " ".join(cells))) == sorted(OPERATORS)
