"""Where the data folders are: the same in a checkout, a wheel and an install from git."""

from pathlib import Path

PACKAGE = Path(__file__).parent
SCHEMA = PACKAGE / "schema"
RULES = PACKAGE / "rules"
