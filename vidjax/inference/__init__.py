"""The loaded model: predictions, features, drawings and export."""
