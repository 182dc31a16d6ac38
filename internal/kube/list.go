package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/url"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
)

// A Reader reads from one cluster as a stream, so that it holds one object at a time however large a page is.
type Reader struct {
	// Server is the API server's URL.
	Server string

	client  *rest.RESTClient
	timeout time.Duration
}

// NewReader returns a Reader that gives each request the timeout.
func NewReader(c *Client, timeout time.Duration) (*Reader, error) {
	config := dynamic.ConfigFor(&rest.Config{Host: c.host, QPS: -1, WarningHandler: rest.NoWarnings{}})
	client, err := rest.UnversionedRESTClientForConfigAndClient(config, c.http)
	return &Reader{Server: c.host, client: client, timeout: timeout}, err
}

func (r *Reader) stream(ctx context.Context, request *rest.Request, read func(*json.Decoder) error) error {
	ctx, cancel := context.WithTimeout(ctx, r.timeout)
	defer cancel()
	body, err := request.SetHeader("Accept", "application/json").Stream(ctx)
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return failure.Err // The URL's continue token holds an object's name.
	}
	if err != nil {
		return err
	}
	defer body.Close()
	decoder := json.NewDecoder(body)
	decoder.UseNumber()
	err = read(decoder)
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}

// Get decodes the JSON at a path, such as /apis.
func (r *Reader) Get(ctx context.Context, path string, into any) error {
	return r.stream(ctx, r.client.Get().AbsPath(path), func(d *json.Decoder) error { return d.Decode(into) })
}

// Each visits every object at a path, such as /api/v1/secrets, page by page. Numbers are of the type json.Number.
// After an error, some objects have not been visited.
func (r *Reader) Each(ctx context.Context, path string, visit func(*Object)) error {
	token := ""
	for {
		request := r.client.Get().AbsPath(path).Param("limit", strconv.Itoa(pageSize))
		if token != "" {
			request.Param("continue", token)
		}
		var page metav1.ListMeta
		err := r.stream(ctx, request, func(d *json.Decoder) error { return readPage(d, &page, visit) })
		switch {
		case err != nil && token != "":
			// It is not wrapped, lest a later page's 404 pass for a kind that the cluster lacks.
			return errors.New("the list broke off: " + err.Error())
		case err != nil || page.Continue == "":
			return err
		case page.Continue == token:
			return errors.New("the server sent the same page twice")
		}
		token = page.Continue
	}
}

var errNoList = errors.New("the answer is not a list of Kubernetes objects")

func readPage(d *json.Decoder, page *metav1.ListMeta, visit func(*Object)) error {
	if first, err := d.Token(); err != nil || first != json.Delim('{') {
		return errNoList
	}
	hasItems := false
	for d.More() {
		key, err := d.Token()
		if err != nil {
			return err
		}
		switch key {
		case "items":
			hasItems = true
			err = readItems(d, visit)
		case "metadata":
			err = d.Decode(page)
		default:
			err = d.Decode(new(json.RawMessage))
		}
		if err != nil {
			return fmt.Errorf("reading the answer: %w", err)
		}
	}
	if !hasItems {
		return errNoList
	}
	_, err := d.Token()
	return err
}

func readItems(d *json.Decoder, visit func(*Object)) error {
	first, err := d.Token()
	if err != nil || first == nil { // An empty list may be null.
		return err
	}
	if first != json.Delim('[') {
		return errNoList
	}
	for d.More() {
		var o Object
		if err := d.Decode(&o.Object); err != nil {
			return err
		}
		visit(&o)
	}
	_, err = d.Token()
	return err
}
