"""One module per report section, with its findings, its tables and its choice of plots."""
