"""Reading tables and spectra, and writing results."""
