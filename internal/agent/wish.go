package agent

import (
	"errors"
	"slices"

	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

// A wish is what a controller asks for. An empty field stands for the default.
// All of it may be a tenant's input.
type wish struct{ name, role, endpoint string }

func (w wish) selects(info *pb.CredentialInfo) bool {
	return (w.name == "" || w.name == info.GetName()) && (w.role == "" || w.role == info.GetAwsRoleArn())
}

var errNoMatch = errors.New("no Credential matches")

// resolve returns the one target that the catalog has for a wish.
func (a *Agent) resolve(c *catalog, w wish) (target, error) {
	var found []target
	for _, info := range c.served {
		switch {
		case !w.selects(info):
		case w.endpoint == "":
			found = append(found, target{info.GetName(), info.GetEndpoints()[0]})
		case slices.Contains(info.GetEndpoints(), w.endpoint):
			found = append(found, target{info.GetName(), w.endpoint})
		}
	}
	switch {
	case len(found) == 0:
		return target{}, errNoMatch
	case len(found) > 1 && len(a.References) == 0:
		return target{}, ambiguous(found[0].name, found[1].name)
	}
	return found[0], nil
}
