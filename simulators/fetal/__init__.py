"""The fetal head simulator."""
