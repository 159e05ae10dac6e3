"""The `chaoscore_*` tools. They are not capabilities: whatever they do to the world, they ask the gate to do."""
