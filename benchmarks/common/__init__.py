"""What the scripts share: timing, inputs, peers, and the writing of tables."""
