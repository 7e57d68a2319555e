"""Scorers as mergeable states, so that a score over many blocks is that of the pooled rows."""
