"""The report on a finished case: one page, with each surface and transform beside it."""
