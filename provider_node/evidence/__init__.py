"""What an attack is given: the log's traffic, and what anyone can work out from the model and public text."""
