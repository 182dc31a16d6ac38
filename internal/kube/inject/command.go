package inject

import (
	"encoding/json"
	"path"
	"strings"
)

// commandLine returns a container's command and arguments. Kubermatic's http-prober takes the real ones as JSON,
// and those follow that word.
func commandLine(container object) (words []string) {
	for _, field := range []string{"command", "args"} {
		list, _ := container[field].([]any)
		for _, item := range list {
			word, _ := item.(string)
			words = append(words, word)
			var wrapped struct{ Args []string }
			if start := strings.IndexByte(word, '{'); start >= 0 && json.Unmarshal([]byte(word[start:]), &wrapped) == nil {
				words = append(words, wrapped.Args...)
			}
		}
	}
	return words
}

// flagValues finds a flag with one dash or two, and with its value after = or in the next word.
func flagValues(words []string, flag string) (values []string) {
	for i, word := range words {
		name, value, hasValue := strings.Cut(word, "=")
		switch {
		case name != "-"+flag && name != "--"+flag:
		case hasValue:
			values = append(values, value)
		case i+1 < len(words):
			values = append(values, words[i+1])
		}
	}
	return values
}

// resolve returns the path that a value stands for, or "" if the pod's spec does not show it.
func resolve(container object, value string) string {
	if strings.Count(value, "$(") > maxReferences {
		return ""
	}
	value = reference.ReplaceAllStringFunc(value, func(found string) string {
		if literal := variable(container, found[2:len(found)-1]); literal != "" && len(literal) < maxPath {
			return literal
		}
		return found
	})
	if value != "" && !path.IsAbs(value) {
		value = path.Join(text(container, "workingDir"), value)
	}
	if !path.IsAbs(value) || strings.Contains(value, "$(") || len(value) > maxPath {
		return ""
	}
	return path.Clean(value)
}
