"""The operator domains that layoutopt writes into models."""
