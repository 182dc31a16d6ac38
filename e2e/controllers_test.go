//go:build e2e

package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/service/sts"
)

// TestMain lets the test binary play a controller, under an agent.
func TestMain(m *testing.M) {
	var err error
	switch {
	case len(os.Args) > 1 && os.Args[1] == "controller":
		err = controller(os.Args[2], os.Args[3], os.Args[4], os.Args[5], os.Args[6])
	case len(os.Args) > 1 && os.Args[1] == "openstack-controller":
		err = openStackController(os.Args[2])
	case len(os.Args) > 1 && os.Args[1] == "api-clients":
		err = apiClients(context.Background())
	case len(os.Args) > 1 && os.Args[1] == "token-client":
		err = tokenClient(context.Background(), os.Args[2:])
	default:
		m.Run()
	}
	if err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
}

// controller returns the command line of an agent and its controller. The mode
// is "once" for one call to EC2, or "load" for fetching credentials until SIGTERM.
func (m *moto) controller(preset, mode, region, role string) []string {
	return []string{"credbroker-agent", "--preset", preset, "--", os.Args[0], "controller", preset, mode, m.url, region, role}
}

func controller(preset, mode, motoURL, region, role string) error {
	ctx := context.Background()
	stopped, stop := signal.NotifyContext(ctx, syscall.SIGTERM)
	defer stop()
	for calls, last := 0, ""; ; calls++ {
		keys, err := keysAs(ctx, preset, region, role)
		if err == nil && keys.AccessKeyID != last {
			if err = (&moto{url: motoURL}).describeInstances(ctx, keys); err == nil {
				fmt.Println("called EC2 as", keys.AccessKeyID)
			}
		}
		if last = keys.AccessKeyID; err != nil || mode == "once" {
			return err
		}
		select {
		case <-stopped.Done():
			fmt.Println("fetched credentials", calls, "times")
			return nil
		case <-time.After(5 * time.Millisecond):
		}
	}
}

// keysAs sets the SDK up anew for each call, in the way of each controller.
func keysAs(ctx context.Context, preset, region, role string) (aws.Credentials, error) {
	options := []func(*config.LoadOptions) error{config.WithRegion(region)}
	if preset == "machine-controller" { // Static keys only, and no token.
		options = append(options, config.WithCredentialsProvider(
			credentials.NewStaticCredentialsProvider(os.Getenv("AWS_ACCESS_KEY_ID"), os.Getenv("AWS_SECRET_ACCESS_KEY"), "")))
	}
	cfg, err := config.LoadDefaultConfig(ctx, options...)
	if err != nil {
		return aws.Credentials{}, err
	}
	if preset != "sdk" && os.Getenv("AWS_ENDPOINT_URL_STS") == "" {
		return aws.Credentials{}, errors.New("AWS_ENDPOINT_URL_STS is not set, so the SDK would call AWS")
	}
	switch preset {
	case "machine-controller":
		if role == "" {
			role = os.Getenv("AWS_ASSUME_ROLE_ARN")
		}
		return stscreds.NewAssumeRoleProvider(sts.NewFromConfig(cfg), role, func(o *stscreds.AssumeRoleOptions) { o.ExternalID = new("") }).Retrieve(ctx)
	case "gardener":
		return stscreds.NewWebIdentityRoleProvider(sts.NewFromConfig(cfg), role, stscreds.IdentityTokenFile(os.Getenv("AWS_WEB_IDENTITY_TOKEN_FILE"))).Retrieve(ctx)
	default:
		return cfg.Credentials.Retrieve(ctx)
	}
}
