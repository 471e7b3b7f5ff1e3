"""The tables that judge a model: what misfits its format, what is dead, and what a target lacks."""
