//go:build e2e

package e2e

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"

	. "github.com/credbroker/credbroker/internal/testing/brokertest"
)

const motoAccount = "123456789012"

// moto is an imitation of AWS that checks signatures, roles and external ids.
type moto struct {
	w    *world
	url  string
	root aws.Credentials
}

func motoRole(name string) string { return "arn:aws:iam::" + motoAccount + ":role/" + name }

// startMoto gives each tenant a role that may use EC2, and a Credential whose root
// is in a Secret and may only assume roles.
func (w *world) startMoto(tenants ...string) *moto {
	w.t.Helper()
	addr := w.freeAddr()
	m := &moto{w: w, url: "http://" + addr, root: aws.Credentials{AccessKeyID: "setup", SecretAccessKey: "setup"}}
	w.await(w.start("MOTO_EC2_LOAD_DEFAULT_AMIS=false", "moto_server", "-H", "127.0.0.1", "-p", strings.TrimPrefix(addr, "127.0.0.1:")), "Running on")

	m.iam("CreateUser", "UserName", "credbroker")
	m.iam("PutUserPolicy", "UserName", "credbroker", "PolicyName", "assume", "PolicyDocument", allow("sts:AssumeRole"))
	key := m.iam("CreateAccessKey", "UserName", "credbroker")
	m.root = aws.Credentials{AccessKeyID: element(key, "AccessKeyId"), SecretAccessKey: element(key, "SecretAccessKey")}
	var documents string
	for _, tenant := range tenants {
		m.role(tenant, "ec2:*")
		w.Mount("secrets/cluster-"+tenant+"/cloud", map[string]string{"accessKeyId": m.root.AccessKeyID, "secretAccessKey": m.root.SecretAccessKey})
		documents += m.credential(tenant)
	}
	w.Configure(documents)
	return m
}

func (m *moto) credential(tenant string) string {
	return Credential(tenant, append(FromSecret(tenant), STSURL, m.url, Role(tenant), motoRole(tenant))...) + "    externalID: id-of-" + tenant + "\n"
}

func (m *moto) role(name, action string) {
	m.iam("CreateRole", "RoleName", name, "AssumeRolePolicyDocument", fmt.Sprintf(`{"Version": "2012-10-17", "Statement": [{
		"Effect": "Allow", "Action": "sts:AssumeRole", "Principal": {"AWS": "arn:aws:iam::%s:user/credbroker"},
		"Condition": {"StringEquals": {"sts:ExternalId": "id-of-%s"}}}]}`, motoAccount, name))
	m.iam("PutRolePolicy", "RoleName", name, "PolicyName", "own", "PolicyDocument", allow(action))
}

func allow(action string) string {
	return fmt.Sprintf(`{"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": %q, "Resource": "*"}]}`, action)
}

// checkSignatures ends the set-up, and proves that moto now refuses what it should.
func (m *moto) checkSignatures() {
	m.w.t.Helper()
	resp, err := http.Post(m.url+"/moto-api/reset-auth", "text/plain", strings.NewReader("0"))
	m.w.Must(err)
	m.w.Must(resp.Body.Close())
	if m.describeInstances(m.w.t.Context(), m.root) == nil {
		m.w.t.Fatal("moto lets the root use EC2, so it checks nothing")
	}
}

func (m *moto) describeInstances(ctx context.Context, keys aws.Credentials) error {
	_, err := m.call(ctx, keys, "ec2", url.Values{"Action": {"DescribeInstances"}, "Version": {"2016-11-15"}})
	return err
}

func (m *moto) iam(action string, parameters ...string) string {
	m.w.t.Helper()
	form := url.Values{"Action": {action}, "Version": {"2010-05-08"}}
	for i := 0; i < len(parameters); i += 2 {
		form.Set(parameters[i], parameters[i+1])
	}
	reply, err := m.call(m.w.t.Context(), m.root, "iam", form)
	m.w.Must(err)
	return reply
}

// call signs with the SDK's signer. The SDK's EC2 client takes minutes to compile.
func (m *moto) call(ctx context.Context, keys aws.Credentials, service string, form url.Values) (string, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, m.url+"/", strings.NewReader(form.Encode()))
	if err != nil {
		return "", err
	}
	req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	sum := sha256.Sum256([]byte(form.Encode()))
	if err := v4.NewSigner().SignHTTP(ctx, keys, req, hex.EncodeToString(sum[:]), service, "eu-central-1", time.Now()); err != nil {
		return "", err
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if resp.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: HTTP %d: %s", form.Get("Action"), resp.StatusCode, body)
	}
	return string(body), err
}

func element(xml, name string) string {
	return regexp.MustCompile("(?s)<" + name + ">(.*?)</").FindStringSubmatch(xml)[1]
}

// cli returns a command line of the aws CLI that can reach only moto.
func (m *moto) cli(args ...string) []string {
	return append([]string{"aws", "--endpoint-url", m.url, "--region", "eu-central-1"}, args...)
}
