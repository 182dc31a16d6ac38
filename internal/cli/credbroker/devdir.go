package credbroker

import (
	"bytes"
	"crypto/rand"
	"crypto/x509"
	_ "embed"
	"net"
	"os"
	"path/filepath"

	"github.com/credbroker/credbroker/internal/cli"
	"github.com/credbroker/credbroker/internal/dev/fakests"
	"github.com/credbroker/credbroker/internal/dev/throwaway"
)

//go:embed dev.yaml
var devDocuments []byte

// devMark is a file that marks a directory as made by 'credbroker dev', which may then overwrite its files.
const devMark = ".credbroker-dev"

// setUpDevDir writes all the files that a throwaway broker needs into dir, and points the settings
// at them. It returns a stand-in for STS that accepts the root credentials.
func (s *settings) setUpDevDir(dir, stsURL string) (*fakests.STS, error) {
	if entries, _ := os.ReadDir(dir); len(entries) > 0 {
		if _, err := os.Stat(filepath.Join(dir, devMark)); err != nil {
			return nil, cli.Usagef("%s holds other files, which could be overwritten; give an empty or new --dir", dir)
		}
	}
	sts := &fakests.STS{}
	sts.AddRole("arn:aws:iam::111122223333:role/machines", fakests.Role{})
	sts.AddRole("arn:aws:iam::111122223333:role/credbroker-revoker", fakests.Role{EditsPolicies: true})
	newKey := func() fakests.Key {
		key := fakests.Key{ID: "STANDIN" + rand.Text()[:13], Secret: rand.Text()}
		sts.AddKey(key)
		return key
	}
	inVariables, inSecret := newKey(), newKey()
	variables := map[string]string{
		"MACHINE_ACME_ACCESS_KEY_ID":     inVariables.ID,
		"MACHINE_ACME_SECRET_ACCESS_KEY": inVariables.Secret,
	}
	s.broker.Getenv = func(name string) string { return variables[name] }
	s.broker.Config, s.broker.SecretsDir = filepath.Join(dir, "config"), filepath.Join(dir, "secrets")
	s.server.CertFile, s.server.KeyFile = filepath.Join(dir, "tls.crt"), filepath.Join(dir, "tls.key")
	s.auditLog, s.dataDir = filepath.Join(dir, "audit.log"), filepath.Join(dir, "data")

	ca, issuer := throwaway.NewCA(), throwaway.NewIssuer("https://issuer.dev.invalid")
	host, _, _ := net.SplitHostPort(s.listen)
	cert, key := ca.Issue(x509.ExtKeyUsageServerAuth, "localhost", "127.0.0.1", "::1", host)
	for name, content := range map[string][]byte{
		devMark: nil, "ca.crt": ca.PEM, "tls.crt": cert, "tls.key": key,
		"token":            []byte(issuer.Token("system:serviceaccount:cluster-acme:machine-controller", throwaway.Life)),
		"config/jwks.json": throwaway.JWKS(issuer),
		"config/dev.yaml":  bytes.ReplaceAll(devDocuments, []byte("STAND_IN"), []byte(stsURL)),

		"secrets/cluster-acme/azure-json/worker":     []byte(`{"aadClientSecret": "stand-in"}`),
		"secrets/cluster-acme/cloud/accessKeyId":     []byte(inSecret.ID),
		"secrets/cluster-acme/cloud/secretAccessKey": []byte(inSecret.Secret),
	} {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			return nil, err
		}
		if err := os.WriteFile(path, content, 0o600); err != nil {
			return nil, err
		}
	}
	return sts, nil
}
