"""The operation record, shape and dtype inference, statuses and errors."""
