"""Measuring a model's accuracy on a set of pictures, and what it lost against another."""
