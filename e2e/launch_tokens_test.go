//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/digitalocean/godo"
	"github.com/hashicorp/go-retryablehttp"
	"github.com/hetznercloud/hcloud-go/v2/hcloud"
	"golang.org/x/oauth2"

	"github.com/credbroker/credbroker/internal/testing/fakedigitalocean"
	"github.com/credbroker/credbroker/internal/testing/fakehetzner"
)

func TestLaunchAtHetzner(t *testing.T) {
	t.Parallel()
	intercepted(t, func(rig *interceptRig) {
		r, standIn := newLaunchRig(rig), fakehetzner.New()
		standIn.SetToken("platform", rootToken("platform"))
		r.serveAt(r.front.before(standIn), "https://"+fakehetzner.Host)
		cloud := launchCloud{
			launchRig: r, spec: hetznerSpec, root: map[string]string{"TOKEN": rootToken("platform")}, connect: r.hcloud,
			held: func(name string) (all []string) {
				for _, server := range standIn.Servers("platform") {
					if server.Name == name {
						all = append(all, server.UserData)
					}
				}
				return all
			},
			throttle: answerWith(http.StatusTooManyRequests, "application/json",
				`{"error": {"code": "rate_limit_exceeded", "message": "slow down"}}`),
			invalid: "invalid_input", repeatError: "uniqueness_error",
		}
		cloud.start("").checkAll()
	})
}

func (r launchRig) hcloud(placeholder map[string]string) launchClient {
	ctx, image := r.t.Context(), &hcloud.Image{Name: fakehetzner.Image}
	client := hcloud.NewClient(hcloud.WithToken(placeholder["TOKEN"]), hcloud.WithHTTPClient(r.podClient()),
		hcloud.WithRetryOpts(hcloud.RetryOpts{MaxRetries: 2, BackoffFunc: hcloud.ConstantBackoff(time.Millisecond)}))
	return launchClient{
		launch: func(o launchOrder) (string, error) {
			result, _, err := client.Server.Create(ctx, hcloud.ServerCreateOpts{
				Name: o.name, UserData: o.data, Image: image,
				ServerType: &hcloud.ServerType{Name: o.sizeFor(fakehetzner.ServerType)},
			})
			if err != nil {
				return "", err
			}
			return fmt.Sprint(result.Server.ID), nil
		},
		remove: func(_, id string) error {
			server, _, err := client.Server.Get(ctx, id)
			r.Must(err)
			_, _, err = client.Server.DeleteWithResult(ctx, server)
			return err
		},
		unservable: []unservableCall{{"rebuild", causeExisting, func(data string) error {
			server, _, err := client.Server.GetByName(ctx, "first")
			r.Must(err)
			_, _, err = client.Server.RebuildWithResult(ctx, server, hcloud.ServerRebuildOpts{Image: image, UserData: &data})
			return err
		}}},
	}
}

func TestLaunchAtDigitalOcean(t *testing.T) {
	t.Parallel()
	intercepted(t, func(rig *interceptRig) {
		r, standIn := newLaunchRig(rig), fakedigitalocean.New()
		standIn.SetToken("platform", rootToken("platform"))
		r.serveAt(r.front.before(standIn), "https://"+fakedigitalocean.Host)
		cloud := launchCloud{
			launchRig: r, spec: digitalOceanSpec, root: map[string]string{"TOKEN": rootToken("platform")}, connect: r.godo,
			held: func(name string) (all []string) {
				for _, droplet := range standIn.Droplets("platform") {
					if droplet.Name == name {
						all = append(all, droplet.UserData)
					}
				}
				return all
			},
			throttle: answerWith(http.StatusTooManyRequests, "application/json",
				`{"id": "too_many_requests", "message": "slow down"}`),
			invalid: "invalid size", repeatMakesAnother: true,
		}
		cloud.start("").checkAll()
	})
}

func (r launchRig) godo(placeholder map[string]string) launchClient {
	const region, size = fakedigitalocean.Region, fakedigitalocean.Size
	ctx, image := r.t.Context(), godo.DropletCreateImage{Slug: fakedigitalocean.Image}
	client, err := godo.New(oauth2.NewClient(ctx, oauth2.StaticTokenSource(&oauth2.Token{AccessToken: placeholder["TOKEN"]})),
		godo.WithRetryAndBackoffs(godo.RetryConfig{RetryMax: 2, RetryWaitMin: new(0.001), RetryWaitMax: new(0.001)}))
	r.Must(err)
	// With retries, godo makes its own HTTP client, and has no option for another.
	client.HTTPClient.Transport.(*oauth2.Transport).Base.(*retryablehttp.RoundTripper).Client.HTTPClient = r.podClient()

	return launchClient{
		launch: func(o launchOrder) (string, error) {
			droplet, _, err := client.Droplets.Create(ctx, &godo.DropletCreateRequest{
				Name: o.name, UserData: o.data, Region: region, Size: o.sizeFor(size), Image: image,
			})
			if err != nil {
				return "", err
			}
			return strconv.Itoa(droplet.ID), nil
		},
		remove: func(_, id string) error {
			number, err := strconv.Atoi(id)
			r.Must(err)
			_, err = client.Droplets.Delete(ctx, number)
			return err
		},
		unservable: []unservableCall{
			{"several", causeSeveral, func(data string) error {
				_, _, err := client.Droplets.CreateMultiple(ctx, &godo.DropletMultiCreateRequest{
					Names: []string{"a", "b"}, UserData: data, Region: region, Size: size, Image: image,
				})
				return err
			}},
			{"pool", causeTemplate, func(data string) error {
				_, _, err := client.DropletAutoscale.Create(ctx, &godo.DropletAutoscalePoolRequest{
					Name: "pool", Config: &godo.DropletAutoscaleConfiguration{TargetNumberInstances: 2},
					DropletTemplate: &godo.DropletAutoscaleResourceTemplate{
						UserData: data, Region: region, Size: size, Image: image.Slug,
					},
				})
				return err
			}},
		},
	}
}
