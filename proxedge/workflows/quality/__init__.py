"""A CT protocol's acceptance test, after the report of AAPM Task Group 233."""
