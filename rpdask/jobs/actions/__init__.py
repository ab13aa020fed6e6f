"""What each step does. An action takes its step and a Job, and returns the facts to print."""
