"""What emlpc is measured against."""
