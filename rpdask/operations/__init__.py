"""From an input to a result, once, for Python, the commands and YAML."""
