"""What the gateway is measured against. None of them logs, keeps metrics or checks its callers."""
