"""Speed, cost and fault measurements. They are run by hand or by CI, and are not installed."""
