package placeholder

import (
	"encoding/base64"
	"strconv"
	"strings"
	"time"
)

const sessionPrefix = "credbroker.session."

// SessionToken stands in for the token of a role's session. It is no secret and proves nothing:
// the broker derives the session's secret from it, and so knows a token that it wrote by its signature.
func SessionToken(role string, expires time.Time) string {
	encoded := base64.RawURLEncoding.EncodeToString([]byte(role))
	return sessionPrefix + strconv.FormatInt(expires.Unix(), 10) + "." + encoded
}

// IsSessionToken reports whether a text begins as a SessionToken does.
func IsSessionToken(text string) bool { return strings.HasPrefix(text, sessionPrefix) }

// ParseSessionToken reverses SessionToken. For any other text it returns no role and the zero time.
func ParseSessionToken(token string) (role string, expires time.Time) {
	seconds, encoded, _ := strings.Cut(strings.TrimPrefix(token, sessionPrefix), ".")
	unix, timeErr := strconv.ParseInt(seconds, 10, 64)
	decoded, roleErr := base64.RawURLEncoding.DecodeString(encoded)
	if !IsSessionToken(token) || timeErr != nil || roleErr != nil {
		return "", time.Time{}
	}
	return string(decoded), time.Unix(unix, 0)
}
