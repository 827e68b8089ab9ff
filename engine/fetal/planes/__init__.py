"""Networks that judge one 2-D plane through a fetal head, and place its calipers."""
