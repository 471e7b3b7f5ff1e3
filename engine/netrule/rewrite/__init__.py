"""Apply rewrites in rounds, under the guards that every rule needs."""
