"""Says whether what two models compute is the same but for rounding."""
