"""The races of `python -m bench`. Each has `race(options)`, which yields rows of the table."""
