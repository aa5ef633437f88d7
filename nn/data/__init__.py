"""Tables: reading them, describing them, and encoding their rows."""
