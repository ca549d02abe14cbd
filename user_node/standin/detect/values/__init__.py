"""The recognizers of credentials, numbers, contacts and dates, which need no model."""
