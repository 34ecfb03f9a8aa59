"""A Django app that the tests install beside the example's."""
