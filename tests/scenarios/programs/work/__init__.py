"""Jobs that have work to lose."""
