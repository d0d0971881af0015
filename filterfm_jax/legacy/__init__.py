"""What only files of earlier releases need."""
