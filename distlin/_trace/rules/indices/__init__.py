"""Reading and writing entries at constant or traced places."""
