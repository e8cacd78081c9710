"""The classes that this process has registered, by the names under which they travel."""

names: dict[type, str] = {}
classes: dict[str, type] = {}
