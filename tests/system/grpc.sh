#!/bin/bash
# packages:
# A tonic service. It needs no root, but tonic takes too long to build for the everyday tests.
exec cargo test --locked --package corelane-grpc-example
