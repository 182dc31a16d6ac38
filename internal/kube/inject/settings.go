package inject

import (
	"cmp"
	"fmt"
	"net"
	"regexp"
	"strconv"
	"strings"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/json"

	"github.com/credbroker/credbroker/internal/text/pemfile"
	"github.com/credbroker/credbroker/internal/text/textfile"
)

const defaultResources = `{"requests": {"cpu": "10m", "memory": "32Mi"}, "limits": {"memory": "128Mi"}}`

var imageName = regexp.MustCompile(`^[!-~]*$`)

// Settings are the flags that 'credctl inject' and the broker's webhook share.
type Settings struct {
	Platforms     []string
	Image, Broker string

	prefix                           string
	targetsFile, audience, resources string
}

// AddTargetFlags adds only the flags that Targets reads.
func (s *Settings) AddTargetFlags(f *pflag.FlagSet, prefix string) {
	s.prefix = prefix
	f.StringSliceVar(&s.Platforms, prefix+"platform", s.Platforms,
		"the `NAME` of a platform whose pods get the agent: "+strings.Join(Platforms, ", "))
	f.StringVar(&s.targetsFile, prefix+"targets", "",
		"a YAML `FILE` of targets that add to the platform's, or replace some")
}

// AddFlags adds the flags, each with the prefix before its name. The default platforms are those in the Settings.
func (s *Settings) AddFlags(f *pflag.FlagSet, prefix string) {
	s.AddTargetFlags(f, prefix)
	f.StringVar(&s.Image, prefix+"image", "", "the `IMAGE` of the injected agent")
	f.StringVar(&s.Broker, prefix+"broker", "", "the `HOST:PORT` at which the injected agent reaches the broker")
	f.StringVar(&s.audience, prefix+"audience", "credbroker", "the `AUDIENCE` of the injected agent's token")
	f.StringVar(&s.resources, prefix+"resources", defaultResources, "the injected agent's resources, as `JSON`")
}

// Targets returns the platforms' targets with the operator's.
func (s *Settings) Targets() (Targets, error) {
	targets, err := BuiltIn(s.Platforms...)
	if err != nil {
		return nil, fmt.Errorf("--%splatform: %w", s.prefix, err)
	}
	if s.targetsFile == "" {
		return targets, nil
	}
	content, err := textfile.Read(s.targetsFile, textfile.KeyLimit)
	if err != nil {
		return nil, fmt.Errorf("--%stargets: %w", s.prefix, err)
	}
	targets, err = targets.With(content)
	if err != nil {
		return nil, fmt.Errorf("%s %w", s.targetsFile, err)
	}
	return targets, nil
}

// Injector checks the flags. What it returns has no CA yet.
func (s *Settings) Injector() (*Injector, error) {
	in := &Injector{Image: strings.TrimSpace(s.Image), Broker: strings.TrimSpace(s.Broker), Audience: s.audience}
	switch {
	case !imageName.MatchString(in.Image):
		return nil, fmt.Errorf("--%simage must be an image's name, such as registry.example/credbroker:0.2.0", s.prefix)
	case !IsAddress(in.Broker):
		return nil, fmt.Errorf("--%sbroker must be HOST:PORT, such as credbroker.credbroker.svc:8443", s.prefix)
	case in.Audience == "":
		return nil, fmt.Errorf("--%saudience is empty, which would give a token for the API server", s.prefix)
	}
	var shape struct {
		Requests map[string]resource.Quantity `json:"requests"`
		Limits   map[string]resource.Quantity `json:"limits"`
	}
	unknown, err := json.UnmarshalStrict([]byte(s.resources), &shape)
	err = cmp.Or(err, json.UnmarshalCaseSensitivePreserveInts([]byte(s.resources), &in.Resources))
	if err != nil || len(unknown) > 0 {
		return nil, fmt.Errorf("--%sresources must be JSON such as %s", s.prefix, defaultResources)
	}
	in.Targets, err = s.Targets()
	return in, err
}

// IsAddress reports whether text is HOST:PORT.
func IsAddress(text string) bool {
	host, port, err := net.SplitHostPort(text)
	number, portErr := strconv.ParseUint(port, 10, 16)
	name := strings.ToLower(strings.TrimSuffix(host, "."))
	isHost := net.ParseIP(host) != nil || len(validation.IsDNS1123Subdomain(name)) == 0
	return err == nil && portErr == nil && number > 0 && isHost
}

// ReadCA returns the certificates in a file, and nothing else of it, since they go into pods.
func ReadCA(path string) (string, error) {
	const limit = 64 << 10 // All of a pod's annotations may take 256 KiB.
	content, err := textfile.Read(path, textfile.KeyLimit)
	if err != nil {
		return "", err
	}
	certificates, err := pemfile.Certificates(content)
	if err != nil {
		return "", fmt.Errorf("%s %w", path, err)
	}
	if len(certificates) > limit {
		return "", fmt.Errorf("%s is over the limit of %d KiB for a pod; keep only the broker's CAs", path, limit>>10)
	}
	return string(certificates), nil
}
