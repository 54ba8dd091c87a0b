"""Validation, conversion and sampling of users' arguments and data.

A public function validates its data once, through `validation`. Code below it takes arrays.
"""
