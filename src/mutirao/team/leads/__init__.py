"""The leads, who take an idea from a conversation to an approved plan."""
