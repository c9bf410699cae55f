"""What is learned, and by what: spectra, tasks, layers and models."""
