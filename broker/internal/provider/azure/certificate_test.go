package azure

import (
	"encoding/base64"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/credbroker/credbroker/broker/internal/root"
	"github.com/credbroker/credbroker/internal/testing/fakeoauth"
)

func TestCertificatesAsOpenSSLWritesThem(t *testing.T) {
	dir := t.TempDir()
	openssl := func(arguments string) []byte {
		cmd := exec.CommandContext(t.Context(), "openssl", strings.Fields(arguments)...)
		cmd.Dir = dir
		out, err := cmd.Output()
		if err != nil {
			t.Fatalf("openssl %s: %v", arguments, err)
		}
		return out
	}
	if err := os.WriteFile(filepath.Join(dir, "own.pem"), []byte(fakeoauth.Certificate()), 0o600); err != nil {
		t.Fatal(err)
	}
	openssl("req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=ca -keyout ca.key -out ca.crt")

	const own = "pkcs12 -export -in own.pem "
	for _, c := range []struct {
		arguments, password string
		certificates        int
		want                error
	}{
		{own + "-passout pass:marker", "marker", 1, nil},
		{own + "-passout pass:pässwört", "pässwört", 1, nil},
		{own + "-passout pass:", "", 1, nil},
		{own + "-passout pass:marker -certfile ca.crt -name friendly", "marker", 2, nil},
		{own + "-passout pass: -keypbe NONE -certpbe NONE -nomac", "", 1, nil},
		{own + "-passout pass:marker -legacy -certfile ca.crt", "marker", 2, nil},
		{own + "-passout pass: -legacy", "", 1, nil},
		{own + "-passout pass:marker -keypbe PBE-SHA1-3DES -certpbe PBE-SHA1-3DES -macalg sha1", "marker", 1, nil},
		{own + "-passout pass:marker", "wrong", 0, errCertificatePassword},
		{own + "-passout pass:marker", "", 0, errCertificatePassword},
		{own + "-passout pass:marker -nokeys", "marker", 0, errCertificateForm},
		{"pkcs12 -export -in ca.crt -inkey ca.key -passout pass:", "", 0, errCertificateKey},
	} {
		file := openssl(c.arguments)
		for _, stored := range [][]byte{file, []byte(base64.StdEncoding.EncodeToString(file) + "\r\n")} {
			keys := map[string][]byte{"certificate": stored, "password": []byte(c.password)}
			r, err := root.FromSecret("the Secret", []string{"certificate", "password"}, fields,
				func(key string) ([]byte, error) { return keys[key], nil })
			if err != nil {
				t.Fatal(err)
			}
			chain, key, err := readCertificate(r)
			if !errors.Is(err, c.want) || len(chain) != c.certificates || err == nil && !key.Equal(fakeoauth.Key()) {
				t.Errorf("%s: got %d certificates and %v, want %d and %v", c.arguments, len(chain), err, c.certificates, c.want)
			}
		}
	}
}
