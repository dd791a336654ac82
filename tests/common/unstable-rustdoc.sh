#!/bin/bash
# A rustdoc that takes unstable options, such as the one for JSON. In Cargo's own environment this
# variable would have the dependencies compiled again.
RUSTC_BOOTSTRAP=1 exec rustdoc "$@"
