"""Many conversations at once for minutes, with clients dropped at random."""
