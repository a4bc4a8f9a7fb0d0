"""Measurements, beside peers where there is one. The model is scripted and answers at once."""
