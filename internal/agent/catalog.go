package agent

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/credbroker/credbroker/internal/cloud/awsname"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

const (
	// A request that finds nothing fetches the catalog too, so the period can be long.
	catalogEvery = 5 * time.Minute
	firstRetry   = 500 * time.Millisecond
	lastRetry    = 8 * time.Second
	listTimeout  = 10 * time.Second
	// maxAhead bounds what is fetched before anyone has asked for it.
	maxAhead = 64
)

// A catalog is what the broker says this caller may use. It only chooses what to
// ask for: every credential comes from a decision of the broker's.
type catalog struct {
	// asked is when the fetch began.
	asked time.Time
	// These are in the order of the References. Those that are served are for AWS.
	served, openStack, tokens, azure, google []*pb.CredentialInfo
	// others are all that are not served as AWS sessions.
	others []*pb.CredentialInfo
}

func refers(reference string, info *pb.CredentialInfo) bool {
	return reference == info.GetName() || reference == info.GetSource() || reference == info.GetAwsRoleArn()
}

func (c *catalog) lacks(reference string) bool {
	return !slices.ContainsFunc(slices.Concat(c.served, c.openStack, c.tokens, c.azure, c.google), func(info *pb.CredentialInfo) bool { return refers(reference, info) })
}

// A target is what one stream from the broker is for.
type target struct{ name, endpoint string }

func (a *Agent) followCatalog() {
	said, retry := "", firstRetry
	for {
		problem, pause := "", catalogEvery
		c, err := a.fetchCatalog(a.ctx, time.Now())
		if err != nil {
			problem = err.Error()
		} else if i := slices.IndexFunc(a.References, c.lacks); i >= 0 {
			problem = "no Credential of this caller has the reference " + a.References[i] + "; 'credctl list' shows those there are"
		} else if len(a.ahead(c))+len(c.openStack)+len(c.tokens) == 0 {
			problem = "no Credential of this caller has an endpoint that fits --preset; 'credctl list' shows those there are"
		}
		if a.ctx.Err() != nil {
			return
		}
		if err != nil || a.readiness() != nil {
			pause, retry = retry, min(2*retry, lastRetry)
		}
		if problem, _, _ = strings.Cut(problem, " (request id"); problem != "" && problem != said {
			a.Logger.Warn("the list of credentials to serve is not as it should be", "error", problem)
		}
		said = problem
		a.rest(pause)
	}
}

// rest sleeps for about d, or until the agent stops.
func (a *Agent) rest(d time.Duration) {
	select {
	case <-a.ctx.Done():
	case <-time.After(d/2 + rand.N(d)): //nolint:gosec // Jitter.
	}
}

// fetchCatalog returns a catalog that is no older than since, and starts its feeds.
func (a *Agent) fetchCatalog(ctx context.Context, since time.Time) (*catalog, error) {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	select {
	case a.listing <- struct{}{}:
		defer func() { <-a.listing }()
	case <-ctx.Done():
		return nil, fmt.Errorf("%w; see the warnings before this one", errNotYet)
	}
	if c := a.catalog.Load(); c != nil && c.asked.After(since) {
		return c, nil
	}
	c := &catalog{asked: time.Now()}
	infos, err := a.broker.List(ctx)
	if err != nil {
		return nil, err
	}
	rank := func(info *pb.CredentialInfo) int {
		return slices.IndexFunc(a.References, func(r string) bool { return refers(r, info) })
	}
	slices.SortStableFunc(infos, func(x, y *pb.CredentialInfo) int { return rank(x) - rank(y) })
	lists := map[string]*[]*pb.CredentialInfo{"aws": &c.served, "openstack": &c.openStack, "http": &c.tokens, "azure": &c.azure, "gcp": &c.google}
	for _, info := range infos {
		list := lists[info.GetProvider()]
		wanted := list != nil && len(info.GetEndpoints()) > 0 && (len(a.References) == 0 || rank(info) >= 0)
		if wanted {
			*list = append(*list, info)
		}
		if !wanted || list != &c.served {
			c.others = append(c.others, info)
		}
	}
	a.catalog.Store(c)
	a.markListed()
	ahead := a.ahead(c)
	for _, t := range ahead {
		a.feed(t)
	}
	if len(ahead) == 0 && len(c.openStack)+len(c.tokens) > 0 {
		a.markReady()
	}
	return c, nil
}

// ahead returns what the preset's controller could ask for.
func (a *Agent) ahead(c *catalog) (targets []target) {
	for _, info := range c.served {
		for i, url := range info.GetEndpoints() {
			region := awsname.ParseHost(strings.TrimPrefix(url, "https://")).Region
			if a.Preset.namesRegion && url == awsname.EC2(region) || !a.Preset.namesRegion && i == 0 {
				targets = append(targets, target{info.GetName(), url})
			}
		}
	}
	for _, info := range slices.Concat(c.azure, c.google) {
		targets = append(targets, target{info.GetName(), info.GetEndpoints()[0]})
	}
	return targets[:min(len(targets), maxAhead)]
}

// listedAs returns the Credentials that pick finds in the catalog. If there are none, it looks in a newer one.
func (a *Agent) listedAs(ctx context.Context, pick func(*catalog) []*pb.CredentialInfo) ([]*pb.CredentialInfo, error) {
	if c := a.catalog.Load(); c != nil && len(pick(c)) > 0 {
		return pick(c), nil
	}
	c, err := a.fetchCatalog(ctx, time.Now().Add(-catalogCooldown))
	if err != nil {
		return nil, err
	}
	return pick(c), nil
}
