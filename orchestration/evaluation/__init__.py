"""What a scheme costs in quality. It all runs on this machine, against a scratch provider."""
