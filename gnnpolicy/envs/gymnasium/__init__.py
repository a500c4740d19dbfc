"""Other people's Gymnasium environments, and the registration of ours."""
