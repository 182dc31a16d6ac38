package actions

import (
	_ "embed"
	"slices"
	"strings"
	"sync"

	"github.com/credbroker/credbroker/internal/cloud/awsname"
	"github.com/credbroker/credbroker/internal/fault"
)

// A protocol is a way of writing a call as an HTTP request.
type protocol string

const (
	queryProtocol protocol = "query"
	jsonProtocol  protocol = "json"
	cborProtocol  protocol = "cbor"
	restProtocol  protocol = "rest"
)

// A service is all the APIs that share a signing name.
type service struct {
	name      string
	protocols []string
	routes    []route
}

func (s *service) speaks(p protocol) bool { return slices.Contains(s.protocols, string(p)) }

// The tables are written from AWS's service models, by models_test.go.
var (
	//go:embed services.txt
	servicesTable string
	//go:embed routes.txt
	routesTable string
)

type catalog struct {
	byName map[string]*service
	// byHost has the labels that stand before the region in a host's name, such as api.ecr.
	byHost map[string]*service
}

var services = sync.OnceValue(func() catalog {
	c := catalog{byName: map[string]*service{}, byHost: map[string]*service{}}
	for _, row := range rows(servicesTable) {
		s := &service{name: row[0], protocols: strings.Split(row[1], ",")}
		c.byName[s.name] = s
		for _, host := range row[2:] {
			c.byHost[host] = s
		}
	}
	c.byHost["efs"] = c.byName["elasticfilesystem"] // Its dual-stack hosts have a name that its model does not.
	for _, row := range rows(routesTable) {
		name, _, _ := strings.Cut(row[0], ":")
		s := c.byName[name]
		s.routes = append(s.routes, parseRoute(row))
	}
	return c
})

// rows returns the words of each line that is neither empty nor a comment.
func rows(table string) [][]string {
	var out [][]string
	for line := range strings.Lines(table) {
		words := strings.Fields(line)
		if len(words) > 0 && !strings.HasPrefix(line, "#") {
			out = append(out, words)
		}
	}
	return out
}

// A place is where a request goes.
type place struct {
	service *service
	region  string
	// before has the host's labels before those of the service, such as a bucket's name.
	before []string
}

// locate finds the service from the host, which the operator paired.
func locate(r Request) (place, error) {
	name := r.Target.Endpoint.Host()
	host := awsname.ParseHost(name)
	if host == (awsname.Host{}) {
		s := services().byName[r.SignedService]
		if s == nil {
			return place{}, unclear("%s is no AWS name, and the request is not signed for a service that the broker "+
				"knows; sign it with Signature Version 4, or pair AWS's own name in spec.endpoints", name)
		}
		return place{service: s}, nil
	}

	labels := strings.Split(strings.ReplaceAll(name, "-fips.", "."), ".")
	for len(labels) > 0 && labels[len(labels)-1] != host.Service {
		labels = labels[:len(labels)-1]
	}
	for i := range labels {
		if s := services().byHost[strings.Join(labels[i:], ".")]; s != nil {
			return place{service: s, region: host.Region, before: labels[:i]}, nil
		}
	}
	return place{}, fault.New(fault.RequestNotAllowed,
		"the broker knows no AWS service at %s, and so cannot judge its calls; pair the service's usual name", name)
}
