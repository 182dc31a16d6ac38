package agent

import (
	"crypto/rand"
	"encoding/base64"
	"net/http"
	"time"

	"github.com/credbroker/credbroker/internal/secret"
)

const (
	// defaultRole stands for whichever Credential the agent serves, so that one
	// pod spec fits every tenant. AWS has no such account.
	defaultRole = "arn:aws:iam::000000000000:role/credbroker"
	// keyIDPrefix tells a placeholder's access key id from a tenant's own.
	keyIDPrefix = "CREDBROKER"
)

// A Preset is the one protocol that an Agent speaks. The others stay shut, or a
// controller that must name its region could be made to ask without one.
type Preset struct {
	Name string
	// Variables returns what leads a controller to the agent at url.
	Variables func(url string, placeholder secret.Value, placeholderFile string) []string
	// UsesFile says that the controller reads the placeholder from a file.
	UsesFile bool

	serve       func(*Agent, http.ResponseWriter, *http.Request) error
	writeError  func(http.ResponseWriter, refusal)
	namesRegion bool
	// keysOnly says that the controller takes only a client secret for Azure, and a key in a variable for Google.
	keysOnly bool
	// patience is how long a request waits for the broker before it is told to retry.
	patience time.Duration
}

// GoogleVariable returns what leads the controller to a placeholder key, which is in a file too.
func (p Preset) GoogleVariable(key []byte, file string) string {
	if p.keysOnly {
		return "GOOGLE_SERVICE_ACCOUNT=" + base64.StdEncoding.EncodeToString(key)
	}
	return "GOOGLE_APPLICATION_CREDENTIALS=" + file
}

// Presets lists the presets, the default first.
func Presets() []Preset {
	return []Preset{{
		Name: "sdk", serve: (*Agent).serveContainer, writeError: writeContainerError,
		patience: 900 * time.Millisecond, // This protocol's clients give up after a second or two.
		Variables: func(url string, placeholder secret.Value, _ string) []string {
			return []string{"AWS_CONTAINER_CREDENTIALS_FULL_URI=" + url + containerPath, "AWS_CONTAINER_AUTHORIZATION_TOKEN=" + placeholder.Reveal()}
		},
	}, {
		Name: "machine-controller", serve: (*Agent).serveAssumeRole, writeError: writeSTSError, patience: 3 * time.Second, namesRegion: true, keysOnly: true,
		Variables: func(url string, placeholder secret.Value, _ string) []string {
			return []string{
				"AWS_ENDPOINT_URL_STS=" + url, "AWS_ASSUME_ROLE_ARN=" + defaultRole,
				"AWS_ACCESS_KEY_ID=" + keyIDPrefix + rand.Text()[:10], "AWS_SECRET_ACCESS_KEY=" + placeholder.Reveal(),
			}
		},
	}, {
		Name: "gardener", serve: (*Agent).serveWebIdentity, writeError: writeSTSError, patience: 3 * time.Second, UsesFile: true,
		Variables: func(url string, _ secret.Value, placeholderFile string) []string {
			return []string{"AWS_ENDPOINT_URL_STS=" + url, "AWS_ROLE_ARN=" + defaultRole, "AWS_WEB_IDENTITY_TOKEN_FILE=" + placeholderFile}
		},
	}}
}
