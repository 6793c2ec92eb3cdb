"""Submit, wait, tail and usage: loops over the REST client and the shared pollers."""
