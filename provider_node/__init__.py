"""The provider's side: the decoder service, its log, and the attacks on that log."""
