#!/bin/bash
# packages:
# The example service. It needs no root, but its own features make it a build of its own.
exec cargo test --locked --package corelane-api-example
