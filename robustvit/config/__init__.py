"""Reading settings from YAML files and flags."""
