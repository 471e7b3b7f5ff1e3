"""Where the data folders are: the same in a checkout, a wheel and an install from git."""

from importlib.resources import files
from pathlib import Path

SCHEMA = Path(str(files("netrule") / "schema"))
RULES = Path(str(files("netrule") / "rules"))
