"""The command line, and everything that needs both sides: nodes, scripts and audits."""
