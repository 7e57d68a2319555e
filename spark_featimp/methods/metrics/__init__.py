"""Computes scores from states that merge, so that blocks give the score of their pooled rows."""
