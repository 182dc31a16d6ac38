package aws

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"

	"gopkg.in/ini.v1"

	"github.com/credbroker/credbroker/internal/agent/protocol"
	"github.com/credbroker/credbroker/internal/text/textfile"
)

const maxSharedConfig = 16 << 20

// A variantSetting has an SDK call FIPS or dual-stack endpoints.
type variantSetting struct {
	variable string
	// source names the setting as its user wrote it.
	source string
}

// variantSettings returns those that are on. As in an SDK, a variable overrides the shared config.
func variantSettings(logger *slog.Logger) (on []variantSetting) {
	home, _ := os.UserHomeDir() // With no home, there is no such file.
	path := cmp.Or(os.Getenv("AWS_CONFIG_FILE"), filepath.Join(home, ".aws", "config"))
	profile, err := sharedProfile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission) {
		// The parser's error can quote a line, which may hold a key.
		logger.Warn("AWS's shared config cannot be read, so its choice of FIPS or dual-stack endpoints is lost; "+
			"set AWS_USE_FIPS_ENDPOINT or AWS_USE_DUALSTACK_ENDPOINT", "file", path)
	}
	for _, key := range []string{"use_fips_endpoint", "use_dualstack_endpoint"} {
		variable := "AWS_" + strings.ToUpper(key)
		value, source := os.Getenv(variable), variable
		if value == "" {
			value, source = profile[key], fmt.Sprintf("%s in %s, like %s,", key, path, variable)
		}
		if strings.EqualFold(value, "true") {
			on = append(on, variantSetting{variable, source})
		}
	}
	return on
}

// sharedProfile returns the settings of the profile that an SDK would take from a shared config.
func sharedProfile(path string) (map[string]string, error) {
	text, err := textfile.Read(path, maxSharedConfig)
	if err != nil {
		return nil, err
	}
	file, err := ini.LoadSources(
		ini.LoadOptions{InsensitiveKeys: true, AllowNestedValues: true, SkipUnrecognizableLines: true}, text)
	if err != nil {
		return nil, err
	}
	name := cmp.Or(os.Getenv("AWS_PROFILE"), os.Getenv("AWS_DEFAULT_PROFILE"), "default")
	var profile map[string]string
	for _, section := range file.Sections() {
		switch heading := strings.Join(strings.Fields(section.Name()), " "); {
		case heading == "profile "+name:
			return section.KeysHash(), nil
		case heading == "default" && name == "default":
			profile = section.KeysHash()
		}
	}
	return profile, nil
}

// checkVariants explains why an SDK with these settings would never ask the agent, if the agent is its STS.
func (s *server) checkVariants() error {
	agentIsSTS := s.Preset == protocol.MachineController || s.Preset == protocol.Gardener
	if !agentIsSTS || len(s.variants) == 0 {
		return nil
	}
	return fmt.Errorf("%s makes an AWS SDK refuse the agent as its STS under --preset %s; use --intercept, "+
		"or switch it off and set AWS_ENDPOINT_URL_EC2 to the FIPS or dual-stack endpoint",
		s.variants[0].source, s.Preset.Name)
}

// setUpVariants keeps the settings for a command, which cannot read the shared config.
// It refuses a command that could use none of its Credentials.
func (s *server) setUpVariants(command *protocol.Command) error {
	for _, setting := range s.variants {
		command.Setenv(setting.variable, "true")
	}
	if s.Inventory.Current().ServesOnly(provider) {
		return s.checkVariants()
	}
	return nil
}
