from types import SimpleNamespace

# Each test gives these the settings and the functions that its recipe uses.
settings = SimpleNamespace()
shop = SimpleNamespace()
