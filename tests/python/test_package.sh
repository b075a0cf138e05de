#!/bin/sh
# SPDX-License-Identifier: MIT
# The Python package, on small models with random weights.
exec tests/python/pytest.sh --ignore tests/python/test_real_model.py tests/python
