package placeholders

import (
	"fmt"
	"strings"

	"github.com/credbroker/credbroker/internal/secret"
	"github.com/credbroker/credbroker/internal/text/textfile"
)

const (
	minKeyLength = 32
	// maxKeys bounds the index, which has an entry for each key and each version of each Credential.
	maxKeys = 4

	howToMakeAKey = "make one with 'openssl rand -hex 32'"
)

// readKeys returns the keys in a file, which has one to a line. It skips empty lines, and those that begin with #.
func readKeys(path string) ([]secret.Value, error) {
	text, err := textfile.Read(path, textfile.KeyLimit)
	if err != nil {
		return nil, fmt.Errorf("%w; the placeholder key is a line of text: %s", err, howToMakeAKey)
	}
	var keys []secret.Value
	for i, line := range strings.Split(string(text), "\n") {
		line = strings.TrimSpace(line)
		if line == "" || strings.HasPrefix(line, "#") {
			continue
		}
		key, err := textfile.Key(line)
		if err != nil {
			return nil, fmt.Errorf("line %d of %s %w", i+1, path, err)
		}
		if len(key.Reveal()) < minKeyLength {
			return nil, fmt.Errorf("line %d of %s is too short for a placeholder key, which needs %d characters; %s",
				i+1, path, minKeyLength, howToMakeAKey)
		}
		keys = append(keys, key)
	}
	if len(keys) == 0 {
		return nil, fmt.Errorf("%s holds no placeholder key; %s", path, howToMakeAKey)
	}
	if len(keys) > maxKeys {
		return nil, fmt.Errorf("%s holds more than %d placeholder keys; remove those that are out of use", path, maxKeys)
	}
	return keys, nil
}
