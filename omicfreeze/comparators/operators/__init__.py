"""The operators that a fitted method exports itself to, and that a model file stores.

Their names, fields and results are the model format, so a released operator never changes: add another instead.
"""
