package client_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/credbroker/credbroker/client"
	"github.com/credbroker/credbroker/internal/cli/credbroker"
)

// TestMain runs 'credbroker dev' for the examples, and sets the variables that it prints.
func TestMain(m *testing.M) {
	ctx, stop := context.WithCancel(context.Background())
	printed, out := io.Pipe()
	dev := credbroker.Command()
	dev.SetArgs([]string{"dev", "--log-level", "error"})
	dev.SetOut(out)
	done := make(chan error)
	go func() {
		err := dev.ExecuteContext(ctx)
		done <- errors.Join(err, out.Close())
	}()
	for lines := bufio.NewScanner(printed); lines.Scan() && !strings.HasPrefix(lines.Text(), "# The documents"); {
		if variable, ok := strings.CutPrefix(lines.Text(), "export "); ok {
			name, value, _ := strings.Cut(variable, "=")
			_ = os.Setenv(name, strings.Trim(value, "'"))
		}
	}
	m.Run()
	stop()
	if err := <-done; err != nil {
		log.Fatal(err)
	}
}

func connect() *client.Client {
	broker, err := client.New(client.ConfigFromEnv())
	if err != nil {
		log.Fatal(err)
	}
	return broker
}

// This is all that a controller needs.
func Example() {
	broker, err := client.New(client.ConfigFromEnv())
	if err != nil {
		log.Fatal(err)
	}
	defer broker.Close()

	region := "eu-central-1" // From the Machine. The broker refuses one that is not paired.
	config := aws.Config{Region: region, Credentials: broker.AWS("env:MACHINE_ACME", "https://ec2."+region+".amazonaws.com")}

	keys, err := config.Credentials.Retrieve(context.Background()) // ec2.NewFromConfig(config) does this for each call.
	fmt.Println(keys.HasKeys(), err)
	// Output: true <nil>
}

func ExampleClient_Issue() {
	broker := connect()
	defer broker.Close()

	credential, err := broker.Issue(context.Background(), "secret:cluster-acme/cloud", "ec2.eu-west-1.amazonaws.com")
	if err == nil {
		fmt.Println(credential.Endpoint, credential.AWS.SecretAccessKey)
	}
	_, err = broker.Issue(context.Background(), "secret:cluster-acme/cloud", "https://tenant.example")
	if failure, ok := errors.AsType[*client.Error](err); ok && errors.Is(err, client.ErrDenied) {
		fmt.Println(failure.Reason)
	}
	// Output:
	// https://ec2.eu-west-1.amazonaws.com [secret]
	// ENDPOINT_NOT_PAIRED
}

func ExampleClient_Watch() {
	broker := connect()
	defer broker.Close()

	for credential, err := range broker.Watch(context.Background(), "acme-aws", "https://ec2.eu-central-1.amazonaws.com") {
		if errors.Is(err, client.ErrTemporary) {
			continue // Keep the last credential while it is valid.
		} else if err != nil {
			fmt.Println("drop the credential:", err)
			continue
		}
		fmt.Println(credential.Name, credential.AWS.Region)
		break // A controller would go on, and get each renewal.
	}
	// Output: acme-aws eu-central-1
}
