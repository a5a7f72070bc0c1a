"""What the user is told: figures, the reason for each Transpose that stays, and what would help."""
