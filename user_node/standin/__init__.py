"""The text step of `standin`: secrets are swapped for random look-alikes, and swapped back in the reply."""
