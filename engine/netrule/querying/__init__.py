"""Ask models a question, in SQL or as a pattern, and give the answer in the user's own names."""
