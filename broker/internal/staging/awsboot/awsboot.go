// Package awsboot keeps boot data in S3 and SSM. It signs its four calls with the
// SDK's signer, since each service's own client is larger than all of the broker.
package awsboot

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"

	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/internal/bootstrap"
	"github.com/credbroker/credbroker/internal/cloud/awsname"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/outbound"
	"github.com/credbroker/credbroker/internal/retry"
)

const maxTries = 6

// A Place is where one staging is. It is stored as JSON, so that it can be removed whatever becomes of its document.
type Place struct {
	Credential string `json:"credential"`
	Endpoint   string `json:"endpoint"`
	Region     string `json:"region"`
	// With a Bucket, Name is an object's key. Otherwise it is the prefix of Chunks parameters.
	Bucket string `json:"bucket,omitempty"`
	Name   string `json:"name"`
	Chunks int    `json:"chunks,omitempty"`
}

// A Client acts on a Place with a session.
type Client struct {
	Place
	HTTP    *http.Client
	Session *provider.Session
	// KMSKeyID may be empty.
	KMSKeyID string
}

func (c Client) keys() aws.Credentials {
	return aws.Credentials{
		AccessKeyID:     c.Session.KeyID,
		SecretAccessKey: c.Session.AWS.SecretAccessKey.Reveal(),
		SessionToken:    c.Session.AWS.SessionToken.Reveal(),
	}
}

// The bucket goes in the path, since the broker dials only the host that the operator wrote.
func (c Client) object() string { return c.Endpoint + "/" + c.Bucket + "/" + c.Name }

// PutObject writes to S3, encrypted at rest.
func (c Client) PutObject(ctx context.Context, content []byte) error {
	header := http.Header{"Content-Type": {"text/plain"}} // Without a key, the bucket's own encryption holds.
	if c.KMSKeyID != "" {
		header.Set("X-Amz-Server-Side-Encryption", "aws:kms")
		header.Set("X-Amz-Server-Side-Encryption-Aws-Kms-Key-Id", c.KMSKeyID)
	}
	_, err := c.call(ctx, "s3:PutObject", http.MethodPut, c.object(), header, content)
	return err
}

// Presign returns a URL that reads the object, and nothing else.
func (c Client) Presign(ctx context.Context, until time.Time) (string, error) {
	seconds := strconv.Itoa(int(time.Until(until).Seconds()) + 1)
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, c.object()+"?X-Amz-Expires="+seconds, http.NoBody)
	if err != nil {
		return "", err
	}
	url, _, err := v4.NewSigner().PresignHTTP(ctx, c.keys(), req, "UNSIGNED-PAYLOAD", "s3", c.Region, time.Now())
	return url, err
}

// PutParameters writes each chunk as a SecureString.
func (c Client) PutParameters(ctx context.Context, chunks [][]byte) error {
	for i, name := range bootstrap.ChunkNames(c.Name, len(chunks)) {
		request := map[string]any{"Name": name, "Value": string(chunks[i]), "Type": "SecureString", "Overwrite": true}
		if c.KMSKeyID != "" {
			request["KeyId"] = c.KMSKeyID
		}
		if _, err := c.ssm(ctx, "PutParameter", request); err != nil {
			return err
		}
	}
	return nil
}

// Delete removes what is there. Neither service minds if nothing is. A machine deletes the parameters that it has
// read, so any that were left are unread. S3 does not show whether an object was read.
func (c Client) Delete(ctx context.Context) (unread bool, _ error) {
	if c.Bucket != "" {
		_, err := c.call(ctx, "s3:DeleteObject", http.MethodDelete, c.object(), http.Header{}, nil)
		return false, err
	}
	for names := range slices.Chunk(bootstrap.ChunkNames(c.Name, c.Chunks), 10) {
		body, err := c.ssm(ctx, "DeleteParameters", map[string]any{"Names": names})
		if err != nil {
			return false, err
		}
		var result struct{ DeletedParameters []string }
		_ = json.Unmarshal(body, &result) // The deletion stands, whatever the reply says.
		unread = unread || len(result.DeletedParameters) > 0
	}
	return unread, nil
}

func (c Client) ssm(ctx context.Context, action string, request map[string]any) ([]byte, error) {
	body, _ := json.Marshal(request) // Strings.
	return c.call(ctx, "ssm:"+action, http.MethodPost, c.Endpoint+"/",
		http.Header{"Content-Type": {"application/x-amz-json-1.1"}, "X-Amz-Target": {"AmazonSSM." + action}}, body)
}

// errorCode finds the code in S3's XML and in SSM's JSON. The rest of a reply may quote the request.
var errorCode = regexp.MustCompile(`(?:<Code>|"__type"\s*:\s*"(?:[\w.]*#)?)([A-Za-z.]{1,60})["<]`)

// A reply is AWS's answer. All but its body may be recorded.
type reply struct {
	body   []byte
	status int
	code   string
	// region is where S3 says that the bucket is.
	region string
}

// elsewhereCodes are S3's answers, besides a redirect, to a request that went to the wrong region.
var elsewhereCodes = []string{"AuthorizationHeaderMalformed", "IllegalLocationConstraintException"}

// call can be repeated, since each of ours has the same effect twice as once. It returns the reply's body.
func (c Client) call(ctx context.Context, action, method, url string, header http.Header, body []byte) ([]byte, error) {
	pauses := retry.NewBackoff(200*time.Millisecond, 4*time.Second)
	for try := 1; ; try++ {
		r, err := c.send(ctx, action, method, url, header.Clone(), body)
		redirected := errors.Is(err, outbound.ErrRedirect)
		throttled := r.status == http.StatusTooManyRequests || strings.Contains(r.code, "Throttl") ||
			r.code == "TooManyUpdates"
		switch {
		case err == nil && (r.status/100 == 2 || method == http.MethodDelete && r.status == http.StatusNotFound):
			return r.body, nil
		case c.Bucket != "" && r.region != c.Region && (redirected || slices.Contains(elsewhereCodes, r.code)):
			return nil, fault.New(fault.UpstreamRefused, "the bucket is in %s, not in %s; "+
				"set spec.s3.region to the bucket's, and pair that region's S3 endpoint in Credential %q",
				cmp.Or(r.region, "another region"), c.Region, c.Credential)
		case redirected:
			return nil, fault.New(fault.UpstreamRefused, "%s: %v; set the storage's endpoint to the final URL",
				action, outbound.ErrRedirect)
		case err == nil && r.status < 500 && !throttled:
			return nil, fault.New(fault.UpstreamRefused, "AWS refused %s (HTTP %d %s); check that the place exists, "+
				"and that the role of Credential %q may do that", action, r.status, r.code, c.Credential)
		}
		if try == maxTries || !pauses.Wait(ctx) {
			return nil, fault.New(fault.UpstreamUnavailable, "AWS did not answer %s; try again", action).
				Because("%s: HTTP %d %s: %v", action, r.status, r.code, err).Retry(time.Second)
		}
	}
}

func (c Client) send(ctx context.Context, action, method, url string, header http.Header, body []byte) (reply, error) {
	req, err := http.NewRequestWithContext(ctx, method, url, bytes.NewReader(body))
	if err != nil {
		return reply{}, err
	}
	sum := sha256.Sum256(body)
	req.Header = header
	req.Header.Set("X-Amz-Content-Sha256", hex.EncodeToString(sum[:]))
	service, _, _ := strings.Cut(action, ":")
	err = v4.NewSigner().SignHTTP(ctx, c.keys(), req, hex.EncodeToString(sum[:]), service, c.Region, time.Now())
	if err != nil {
		return reply{}, err
	}
	resp, err := c.HTTP.Do(req)
	if redirect, ok := errors.AsType[*outbound.RedirectError](err); ok {
		return reply{region: bucketRegion(redirect.Header)}, err
	}
	if err != nil {
		return reply{}, err
	}
	defer resp.Body.Close()
	r := reply{status: resp.StatusCode, region: bucketRegion(resp.Header)}
	r.body, err = io.ReadAll(resp.Body)
	if match := errorCode.FindSubmatch(r.body); match != nil {
		r.code = string(match[1])
	}
	return r, err
}

func bucketRegion(header http.Header) string {
	if region := header.Get("X-Amz-Bucket-Region"); awsname.IsRegion(region) {
		return region
	}
	return ""
}
