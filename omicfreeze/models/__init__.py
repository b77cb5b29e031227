"""Fitted models: their file and card, and the reading and checking of new samples."""
