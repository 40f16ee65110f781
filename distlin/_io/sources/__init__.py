"""The formats that distlin reads, with one file for each."""
