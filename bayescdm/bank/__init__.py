"""A fit's items as a calibrated bank: their information, fixed forms, and adaptive tests."""
