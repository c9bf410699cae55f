"""What more rows would give: forecasts, their intervals, and real fits."""
