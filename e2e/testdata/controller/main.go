// Command controller is the client in the pods of TestPods. It knows nothing of credbroker. It launches a server
// at Hetzner when it starts and at each SIGHUP, with the token in HZ_TOKEN, and never tries a call again.
package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"flag"
	"fmt"
	"log"
	"net/http"
	"os"
	"os/signal"
	"syscall"

	"github.com/hetznercloud/hcloud-go/v2/hcloud"
)

func main() {
	name := flag.String("name", "", "what the servers' names begin with")
	serverType := flag.String("type", "", "the servers' type")
	image := flag.String("image", "", "the servers' image")
	bundle := flag.String("ca-bundle", "", "a file of CAs, which replace the system's")
	also := flag.String("also", "", "a URL to get before each launch")
	flag.Parse()

	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if *bundle != "" {
		text, err := os.ReadFile(*bundle)
		if err != nil {
			log.Fatal(err)
		}
		config.RootCAs = x509.NewCertPool()
		config.RootCAs.AppendCertsFromPEM(text)
	}
	web := &http.Client{Transport: &http.Transport{TLSClientConfig: config, DisableKeepAlives: true}}
	cloud := hcloud.NewClient(hcloud.WithToken(os.Getenv("HZ_TOKEN")), hcloud.WithHTTPClient(web),
		hcloud.WithRetryOpts(hcloud.RetryOpts{MaxRetries: 0}))

	launch := func(name string) error {
		if *also != "" {
			reply, err := web.Get(*also)
			if err != nil {
				return err
			}
			defer reply.Body.Close()
		}
		_, _, err := cloud.Server.Create(context.Background(), hcloud.ServerCreateOpts{
			Name: name, ServerType: &hcloud.ServerType{Name: *serverType}, Image: &hcloud.Image{Name: *image},
		})
		return err
	}
	again := make(chan os.Signal, 1)
	signal.Notify(again, syscall.SIGHUP)
	for i := 1; ; i++ {
		if err := launch(fmt.Sprint(*name, "-", i)); err != nil {
			fmt.Printf("launch %d: %v\n", i, err)
		} else {
			fmt.Printf("launch %d: done\n", i)
		}
		<-again
	}
}
