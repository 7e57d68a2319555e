"""The public functions. docs/methods.md defines what they compute."""
