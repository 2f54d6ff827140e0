"""Finding plugins, and resolving a method's parts and parameters."""
