"""What earlier releases stored, brought to the present formats as it is read. All of it is plain data."""
