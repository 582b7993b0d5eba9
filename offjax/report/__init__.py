"""Figures, tables and the HTML page, from results alone."""
