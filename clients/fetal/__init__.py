"""A researcher's fetal work, apart from the window: ages, series of views, corrections and reports."""
