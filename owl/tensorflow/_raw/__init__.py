"""The C API's objects, checked and owned by Python."""
