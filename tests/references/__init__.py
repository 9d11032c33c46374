"""Naive and published answers, and the cases that tests share. None of it shares code with the library."""
