"""What the terminal's bar and the dashboard's page show of a run."""
