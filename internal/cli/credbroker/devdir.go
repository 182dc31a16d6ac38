package credbroker

import (
	"crypto/rand"
	"crypto/x509"
	_ "embed"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/credbroker/credbroker/internal/cli"
	"github.com/credbroker/credbroker/internal/dev/fakests"
	"github.com/credbroker/credbroker/internal/dev/throwaway"
)

//go:embed dev.yaml
var devDocuments string

// devMark is a file that marks a directory as made by 'credbroker dev', which may then overwrite its files.
const devMark = ".credbroker-dev"

// setUpDevDir writes all the files that a throwaway broker needs into dir, and points the settings
// at them. It makes the roots, and has the stand-ins accept them.
func (s *settings) setUpDevDir(dir string, clouds *devClouds) error {
	if entries, _ := os.ReadDir(dir); len(entries) > 0 {
		if _, err := os.Stat(filepath.Join(dir, devMark)); err != nil {
			return cli.Usagef("%s holds other files, which could be overwritten; give an empty or new --dir", dir)
		}
	}
	sts := clouds.sts
	sts.AddRole("arn:aws:iam::111122223333:role/machines", fakests.Role{})
	sts.AddRole("arn:aws:iam::111122223333:role/credbroker-revoker", fakests.Role{EditsPolicies: true})
	newKey := func() fakests.Key {
		key := fakests.Key{ID: "STANDIN" + rand.Text()[:13], Secret: rand.Text()}
		sts.AddKey(key)
		return key
	}
	newToken := func(project string) []byte {
		token := "stand-in-" + rand.Text()
		clouds.hetzner[token] = project
		return []byte(token)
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

	ca, issuer := clouds.ca, throwaway.NewIssuer("https://issuer.dev.invalid")
	host, _, _ := net.SplitHostPort(s.listen)
	cert, key := ca.Issue(x509.ExtKeyUsageServerAuth, "localhost", "127.0.0.1", "::1", host)
	tokenOf := func(account string) []byte {
		return []byte(issuer.Token("system:serviceaccount:"+account, throwaway.Life))
	}
	documents := strings.NewReplacer(
		"STAND_IN", clouds.stsURL(), "HETZNER_URL", clouds.hetznerURL(), "HETZNER_CA", strconv.Quote(string(ca.PEM)),
	).Replace(devDocuments)
	for name, content := range map[string][]byte{
		devMark: nil, "ca.crt": ca.PEM, "tls.crt": cert, "tls.key": key,
		"token":            tokenOf("cluster-acme:machine-controller"),
		"callers/acme":     tokenOf("cluster-acme:cloud-controller"),
		"callers/globex":   tokenOf("cluster-globex:cloud-controller"),
		"config/jwks.json": throwaway.JWKS(issuer),
		"config/dev.yaml":  []byte(documents),

		"secrets/cluster-acme/azure-json/worker":     []byte(`{"aadClientSecret": "stand-in"}`),
		"secrets/cluster-acme/cloud/accessKeyId":     []byte(inSecret.ID),
		"secrets/cluster-acme/cloud/secretAccessKey": []byte(inSecret.Secret),
		"secrets/cluster-acme/hetzner/token":         newToken("acme"),
		"secrets/cluster-globex/hetzner/token":       newToken("globex"),
	} {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			return err
		}
		if err := os.WriteFile(path, content, 0o600); err != nil {
			return err
		}
	}
	return nil
}
