"""Metrics of decisions and of absolute risks: thresholds, confusion matrices, horizons and decision curves."""
