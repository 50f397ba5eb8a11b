"""The trained model: graph attention that knows a fixed list of classes."""
