"""Shows a result: text, plots and the report. None of it knows a selector."""
