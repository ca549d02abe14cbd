"""A provider's layers, run on secret shares by the user, the provider and a dealer. See docs/sealed.md.

The code has three layers, and each uses only the one before it:

- messages: `messages`, which frames words as bytes;
- primitives: `randomness`, `party`, `products`, `comparisons`, `splines`, `linear` and `functions`;
- the forward pass: `forward`, which all three roles run.

Callers need `plan`, `weights` and `roles`. The audit also needs `view`.
"""
