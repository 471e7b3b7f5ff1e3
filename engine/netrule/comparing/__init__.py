"""What differs between two models, whatever their names and the order of their ops."""
