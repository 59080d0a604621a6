"""Making a trained model faster, and checking what that costs."""
