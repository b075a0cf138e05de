#!/bin/sh
# SPDX-License-Identifier: MIT
# The Python package and its examples, on a real model, which the first run downloads.
exec tests/python/pytest.sh tests/python/test_real_model.py
