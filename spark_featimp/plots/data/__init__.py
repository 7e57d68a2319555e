"""The numbers that pictures show. Nothing here imports matplotlib or shap, which load slowly."""
