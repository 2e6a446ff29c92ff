"""Training data for the conversation model, which classifies sequences of connections."""
