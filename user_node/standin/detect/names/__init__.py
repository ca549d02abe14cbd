"""The recognizers of people, places, organisations and addresses."""
