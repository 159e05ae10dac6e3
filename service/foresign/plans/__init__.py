"""Plans: lists of steps that are sent through the gate one by one. Nothing here authorises anything."""
