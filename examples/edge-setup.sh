#!/bin/sh
# Makes a folder for the example `edge`, with two small sites and certificates for trying it out.
set -eu
mkdir "${1:?usage: edge-setup.sh NEW_FOLDER}"
cd "$1"

# certificate NAME [OPTION...] writes NAME.pem and NAME.key.
certificate() {
    name=$1
    shift
    said=$(openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -days 30 \
        -subj "/CN=$name" -keyout "$name.key" -out "$name.pem" "$@" 2>&1) || { echo "$said" >&2 && exit 1; }
}

mkdir acme shop blog
for site in shop blog; do
    certificate $site -addext "subjectAltName=DNS:$site.localhost"
    echo "<!doctype html><title>$site</title>This is the $site." >$site/index.html
done
certificate staff-ca
certificate staff -CA staff-ca.pem -CAkey staff-ca.key -addext basicConstraints=CA:FALSE
