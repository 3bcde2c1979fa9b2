"""The user's own masks and boxes, in each form that `segment` reads."""
