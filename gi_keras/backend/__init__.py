"""Everything that depends on the backend, or on a private API of Keras or TensorFlow.

Each private API is listed with its reason where it is used, and has a test in
tests/backend/test_private_apis.py that fails when the library changes it.
"""
