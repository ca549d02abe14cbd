"""Stand-ins in front of an OpenAI-compatible server, which takes text."""
