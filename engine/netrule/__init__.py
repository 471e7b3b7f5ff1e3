"""A declarative rule engine over a relational model of neural networks."""
