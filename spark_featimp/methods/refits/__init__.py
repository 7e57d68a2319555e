"""Fitting the user's model again, without some of its columns."""
