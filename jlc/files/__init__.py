"""Reading tables and spectra, and writing results. Nothing here needs JAX."""
