"""How the engine talks to its store."""
