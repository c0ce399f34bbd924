"""headrace beside tf.data, Grain and PyTorch's DataLoader. See docs/performance.md."""
