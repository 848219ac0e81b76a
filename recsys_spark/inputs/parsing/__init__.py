"""From raw cells to typed events, with a reason for each row that is rejected."""
