package placeholder

import (
	"encoding/hex"
	"strings"
)

// keystoneIDPrefix is "credbrok" in hexadecimal. Keystone's own ids are UUIDs of version 4, and none begins so.
const keystoneIDPrefix = "6372656462726f6b"

// KeystoneID stands in for the id of an application credential, which has 32 hexadecimal digits.
// [Find] does not find it: the Secret beside it says whose it is.
func (p Placeholder) KeystoneID() string {
	return keystoneIDPrefix + hex.EncodeToString(p.Derive("keystone id", 8))
}

// HasKeystoneID reports whether a text has the KeystoneID of any placeholder.
func HasKeystoneID(text string) bool { return strings.Contains(text, keystoneIDPrefix) }
