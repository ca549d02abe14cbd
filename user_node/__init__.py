"""The user's side: text steps, encoders, keys, conversations and the ledger."""
