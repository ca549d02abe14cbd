"""These attacks ask what a provider can infer from a text with stand-ins, which no proof about the wire covers."""
