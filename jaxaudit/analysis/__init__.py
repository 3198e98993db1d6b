"""A folder's scores to results and verdicts. It needs neither the data nor the code."""
