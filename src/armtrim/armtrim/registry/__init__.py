"""The keeper node's logic: the model store, promotion and rollback."""
