"""What people drew on a scan, in each form that their tools save it."""
