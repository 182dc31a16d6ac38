#!/bin/sh
# Writes the samples here with OpenSSL 3. Their keys are made for the purpose, and open nothing.
set -eu
cd "$(dirname "$0")"
keys=$(mktemp -d)
trap 'rm -r "$keys"' EXIT
openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -keyout "$keys/own.key" -out "$keys/own.crt"
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=ca \
	-keyout "$keys/ca.key" -out "$keys/ca.crt"

# sample NAME PASSWORD [OPTION]...
sample() {
	name=$1 password=$2
	shift 2
	openssl pkcs12 -export -in "$keys/own.crt" -inkey "$keys/own.key" -out "$name.p12" -passout "pass:$password" "$@"
}
sample default marker
sample umlauts pässwört
sample no-password ''
sample chain marker -certfile "$keys/ca.crt" -name friendly
sample unencrypted '' -keypbe NONE -certpbe NONE -nomac
sample legacy-chain marker -legacy -certfile "$keys/ca.crt"
sample legacy-no-password '' -legacy
sample 3des marker -keypbe PBE-SHA1-3DES -certpbe PBE-SHA1-3DES -macalg sha1
sample no-key marker -nokeys
sample costly-mac '' -iter 1000001 -keypbe NONE -certpbe NONE
sample costly-key '' -iter 1000001 -certpbe NONE -nomac
openssl pkcs12 -export -in "$keys/ca.crt" -inkey "$keys/ca.key" -out ecdsa.p12 -passout pass:
