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

# No usual program writes this one: its encrypted part hides a key with 2^40 iterations.
cat >"$keys/layout" <<'END'
[bags]
bag = SEQUENCE:bag
[bag]
type = OID:pkcs8ShroudedKeyBag
value = EXPLICIT:0,SEQUENCE:key
[key]
cipher = SEQUENCE:keyCipher
data = OCTETSTRING:8 bytes.
[keyCipher]
name = OID:PBE-SHA1-3DES
cost = SEQUENCE:keyCost
[keyCost]
salt = OCTETSTRING:saltsalt
iterations = INTEGER:0x10000000000
[file]
version = INTEGER:3
content = SEQUENCE:content
[content]
type = OID:pkcs7-data
parts = EXPLICIT:0,OCTWRAP,SEQWRAP,SEQUENCE:part
[part]
type = OID:pkcs7-encryptedData
value = EXPLICIT:0,SEQUENCE:encrypted
[encrypted]
version = INTEGER:0
value = SEQUENCE:hidden
[schemes]
derivation = SEQUENCE:derivation
cipher = SEQUENCE:aes
[derivation]
name = OID:PBKDF2
cost = SEQUENCE:cost
[cost]
salt = FORMAT:HEX,OCTETSTRING:00000000000000000000000000000000
iterations = INTEGER:1
[aes]
name = OID:aes-256-cbc
iv = FORMAT:HEX,OCTETSTRING:00000000000000000000000000000000
[cipher]
name = OID:PBES2
schemes = SEQUENCE:schemes
[hidden]
type = OID:pkcs7-data
cipher = SEQUENCE:cipher
END
zeros=00000000000000000000000000000000
key=$(openssl kdf -keylen 32 -kdfopt digest:SHA1 -kdfopt pass: -kdfopt hexsalt:$zeros -kdfopt iter:1 PBKDF2 | tr -d :)
openssl asn1parse -genconf "$keys/layout" -genstr SEQUENCE:bags -noout -out "$keys/bags"
hidden=$(openssl enc -aes-256-cbc -K "$key" -iv $zeros -in "$keys/bags" | od -An -v -tx1 | tr -d ' \n')
echo "data = IMPLICIT:0,FORMAT:HEX,OCTETSTRING:$hidden" >>"$keys/layout"
openssl asn1parse -genconf "$keys/layout" -genstr SEQUENCE:file -noout -out costly-hidden.p12
