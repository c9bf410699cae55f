"""Real data: estimating a task from rows, forecasting from it, and measuring real fits."""
