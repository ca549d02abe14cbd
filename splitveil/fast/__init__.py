"""The batched path for Llama-shaped families. Every other family runs through `Stack`, a conversation at a time."""
