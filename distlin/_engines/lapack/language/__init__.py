"""What the language of `lanes` needs to work on one large matrix, of a size that is an Index."""
