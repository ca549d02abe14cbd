"""What a message is made of: its fields, code, languages and words. Every recognizer reads these."""
