"""What a model must pass before it serves: its known answers, and the comparison."""
