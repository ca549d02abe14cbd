"""Attacking a log, and scoring the guesses. Only this package sees both guess and truth."""
