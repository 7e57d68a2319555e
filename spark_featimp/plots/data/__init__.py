"""Computes the numbers that pictures show.

Nothing here imports pyplot or shap, which load slowly.
"""
