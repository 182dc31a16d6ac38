package rootform

import (
	"errors"
	"regexp"
	"strings"
)

var (
	awsProfiles = &format{title: "an AWS credentials file", entryNoun: "profile", parse: parseAWSProfiles}

	awsHeader   = regexp.MustCompile(`^\s*\[([^#;]*)\]\s*(?:[#;].*)?$`)
	awsProperty = regexp.MustCompile(`^\s*([^=:]*?)\s*[=:]\s*(.*?)\s*$`)
	awsComment  = regexp.MustCompile(`(?:^|[ \t])[#;].*`)
)

// parseAWSProfiles follows the AWS SDK for Go, whose own parser is not exported and reads only from a disk.
// A test compares the two.
func parseAWSProfiles(text []byte) ([]*setting, error) {
	var settings []*setting
	var previous *setting
	profile, next, number := "", 0, 0
	for line := range strings.SplitSeq(string(text), "\n") {
		start := next
		next, number = next+len(line)+1, number+1
		if header := awsHeader.FindStringSubmatch(line); header != nil {
			profile, previous = profileName(header[1]), nil
			continue
		}
		line = awsComment.ReplaceAllString(line, "")
		if profile == "" || strings.TrimSpace(line) == "" {
			continue
		}
		s := awsSetting(line, start)
		followsOne := previous != nil && (line[0] == ' ' || line[0] == '\t')
		switch {
		case followsOne && previous.value == "": // It belongs to a setting such as s3.
		case s != nil:
			s.entry, s.line = profile, number
			settings, previous = append(settings, s), s
		case followsOne:
			previous.err = errors.New("goes on in an indented line; write the value alone, on one line")
		}
	}
	if settings == nil {
		return nil, errors.New("has no profile; it needs a line such as [default], and then lines of name = value")
	}
	supersede(settings)
	return settings, nil
}

// profileName returns "" for a section that is no profile, such as [sso-session NAME].
func profileName(header string) string {
	switch words := strings.Fields(header); {
	case len(words) == 1:
		return words[0]
	case len(words) > 1 && words[0] == "profile":
		return strings.Join(words[1:], " ")
	default:
		return ""
	}
}

// awsSetting returns nil for a line that is no setting. The line begins at the offset start.
func awsSetting(line string, start int) *setting {
	found := awsProperty.FindStringSubmatchIndex(line)
	if found == nil {
		return nil
	}
	from, to := found[4], found[5]
	if to-from >= 2 && line[from] == line[to-1] && (line[from] == '"' || line[from] == '\'') {
		from, to = from+1, to-1
	}
	at := place{span{start + found[2], start + found[3]}, span{start + from, start + to}, asItIs, asItIs}
	return &setting{
		name: line[found[2]:found[3]], value: line[from:to],
		locate: func() (place, bool) { return at, true },
	}
}
