"""The rule language: parsing, checking, and compiling to SQL."""
