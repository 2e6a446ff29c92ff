"""What each device usually does."""
