"""Laws say which forms are equal. Each is found by itself, and knows no chip."""
